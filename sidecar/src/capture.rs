//! Redirects connections from the app's ports to the sidecar's, with nftables rules in the pod's own
//! network namespace. It runs once, in an init container that has `NET_ADMIN`.
//!
//! Only `prerouting` is hooked, so connections made inside the pod, the sidecar's among them, reach
//! the app directly. In `nft` syntax, each rule is `tcp dport APP dnat to :INBOUND`.

use std::ffi::CStr;

use anyhow::Context;
use netlink_bindings::nftables::{Chained, CmpOps, MetaKeys, Nfgenmsg, PayloadBase, Registers};
use netlink_socket2::NetlinkSocket;
use sluice_protocol::pod_config::ProxiedPort;

const TABLE: &CStr = c"sluice";
const CHAIN: &CStr = c"inbound";

// From the kernel's uapi headers.
const NFNL_SUBSYS_NFTABLES: u16 = 10;
const NFPROTO_INET: u8 = 1;
const NF_INET_PRE_ROUTING: u32 = 0;
const NF_IP_PRI_NAT_DST: i32 = -100;
const NFT_NAT_DNAT: u32 = 1;
const IPPROTO_TCP: u8 = 6;
const TCP_DESTINATION_OFFSET: u32 = 2;

const REGISTER: u32 = Registers::Reg1 as u32;

/// Installs one rule for each of `ports`. The table is replaced in one transaction, so a second run
/// changes nothing.
pub fn install_redirect_rules(ports: &[ProxiedPort]) -> anyhow::Result<()> {
    let mut socket = NetlinkSocket::new();
    let mut batch_header = Nfgenmsg::new();
    batch_header.set_res_id(NFNL_SUBSYS_NFTABLES);
    let inet_header = Nfgenmsg { nfgen_family: NFPROTO_INET, ..Nfgenmsg::default() };

    let mut batch = Chained::new(socket.reserve_seq(256));
    batch.request().op_batch_begin_do(&batch_header);
    // Deleting a table that does not exist is an error, so it is created first.
    batch.request().op_newtable_do(&inet_header).encode().push_name(TABLE);
    batch.request().op_deltable_do(&inet_header).encode().push_name(TABLE);
    batch.request().op_newtable_do(&inet_header).encode().push_name(TABLE);
    let mut request = batch.request().set_create().op_newchain_do(&inet_header);
    let chain = request.encode().push_table(TABLE).push_name(CHAIN).push_type(c"nat");
    chain.nested_hook().push_num(NF_INET_PRE_ROUTING).push_priority(NF_IP_PRI_NAT_DST);
    drop(request);
    for port in ports {
        add_dnat_rule(&mut batch, &inet_header, port);
    }
    batch.request().op_batch_end_do(&batch_header);

    let message = "cannot install the redirect rules, which need nftables in the node's kernel and \
                   NET_ADMIN; the annotation sluice.dev/capture: renumber needs neither";
    socket.request_chained(&batch.finalize()).context(message)?.recv_all().context(message)
}

#[rustfmt::skip]
fn add_dnat_rule(batch: &mut Chained, header: &Nfgenmsg, port: &ProxiedPort) {
    batch.request().set_create().set_append().op_newrule_do(header).encode()
        .push_table(TABLE).push_chain(CHAIN).nested_expressions()
        .nested_elem().nested_data_meta()
            .push_dreg(REGISTER).push_key(MetaKeys::L4Proto as u32)
            .end_nested().end_nested()
        .nested_elem().nested_data_cmp()
            .push_sreg(REGISTER).push_op(CmpOps::Eq as u32)
            .nested_data().push_value(&[IPPROTO_TCP]).end_nested()
            .end_nested().end_nested()
        .nested_elem().nested_data_payload()
            .push_dreg(REGISTER).push_base(PayloadBase::TransportHeader as u32)
            .push_offset(TCP_DESTINATION_OFFSET).push_len(2)
            .end_nested().end_nested()
        .nested_elem().nested_data_cmp()
            .push_sreg(REGISTER).push_op(CmpOps::Eq as u32)
            .nested_data().push_value(&port.app_port.to_be_bytes()).end_nested()
            .end_nested().end_nested()
        .nested_elem().nested_data_immediate()
            .push_dreg(REGISTER)
            .nested_data().push_value(&port.inbound_port.to_be_bytes()).end_nested()
            .end_nested().end_nested()
        .nested_elem().nested_data_nat()
            .push_type(NFT_NAT_DNAT).push_family(NFPROTO_INET.into()).push_reg_proto_min(REGISTER)
            .end_nested().end_nested();
}
