//! Encodes calls to the scripts in `lua/`, and decodes their replies and notifications.

use std::sync::LazyLock;
use std::time::Duration;

use redis::{Cmd, Value};
use sluice_redis::Script;
use sluice_redis::codec::{NUMBER_BYTES, pack_i64s, unpack_i64s};

use crate::protocol::membership::{HEARTBEAT_TIMEOUT, NodeUpdate, Term};
use crate::protocol::node_recovery::{MAX_TOKEN_LEAD_MICROS, NodeState, RecoveryState};
use crate::protocol::quorum::NodeSetId;
use crate::protocol::{Access, LockAttemptId, LockCommand, LockKey, Reply};

static LOCK_OPERATIONS_SCRIPT: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("../lua/lock_operations.lua")));
static POLL_STATE_SCRIPT: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("../lua/poll_state.lua")));
static UPDATE_STATE_SCRIPT: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("../lua/update_state.lua")));

/// The `slot` of a shared holder or waiter in `lua/lock_operations.lua`.
const SHARED_SLOT: i64 = -1;
const HEADER_BYTES: usize = 2 * NUMBER_BYTES;
const OPERATION_BYTES: usize = 9 * NUMBER_BYTES;
const REPLY_BYTES: usize = 3 * NUMBER_BYTES;

/// The opcodes of `lua/lock_operations.lua`.
#[derive(Clone, Copy)]
enum Opcode {
    Acquire = 1,
    SetToken = 2,
    Extend = 3,
    Restore = 4,
    Release = 5,
    Wait = 6,
}

/// The reply codes of `lua/lock_operations.lua`. Any other code means `Reply::Unavailable`.
mod reply_code {
    pub(super) const GRANTED: i64 = 1;
    pub(super) const TOKEN_REJECTED: i64 = 2;
    pub(super) const DENIED: i64 = 3;
}

/// One command for one attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct LockOperation {
    pub(crate) attempt: LockAttemptId,
    pub(crate) command: LockCommand,
    /// The node sets of the client's quorum.
    pub(crate) set_ids: [NodeSetId; 2],
}

/// A request that reads or writes the state of the node, not of a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ControlRequest {
    PollState {
        /// The node sets of the client's quorum, if it has one.
        set_ids: Option<[NodeSetId; 2]>,
        max_ttl: Duration,
        /// The nonce for a recovery that this poll starts. It is never 0.
        recovery_nonce: u64,
    },
    UpdateState(NodeUpdate),
}

/// A node's Pub/Sub message that this client's first waiter can acquire a lock.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WakeNotification {
    pub(crate) key: LockKey,
    pub(crate) free_slot: u16,
    /// The number of this client's waiters that can acquire the lock.
    pub(crate) free_slot_count: usize,
}

/// Encodes the commands of one client for one Redis process.
pub(crate) struct CommandEncoder<'a> {
    pub(crate) key_prefix: &'a str,
    pub(crate) client_id: u64,
    pub(crate) run_id: &'a str,
}

/// The fields of an encoded operation that depend on its command. An unused field is 0.
struct CommandFields {
    opcode: Opcode,
    ttl: Duration,
    enqueued_at: u64,
    token: u64,
}

impl CommandFields {
    fn new(opcode: Opcode) -> Self {
        Self { opcode, ttl: Duration::ZERO, enqueued_at: 0, token: 0 }
    }

    fn from_command(command: LockCommand) -> Self {
        match command {
            LockCommand::Acquire { ttl, enqueued_at, proposed_token } => {
                Self { opcode: Opcode::Acquire, ttl, enqueued_at, token: proposed_token }
            }
            LockCommand::SetToken { token } => Self { token, ..Self::new(Opcode::SetToken) },
            LockCommand::Extend { ttl } => Self { ttl, ..Self::new(Opcode::Extend) },
            LockCommand::Restore { ttl } => Self { ttl, ..Self::new(Opcode::Restore) },
            LockCommand::Release => Self::new(Opcode::Release),
            LockCommand::Wait { ttl, head } => Self {
                opcode: Opcode::Wait,
                ttl,
                enqueued_at: head.first_enqueued_at.unwrap_or(0),
                token: head.writer_enqueued_at.unwrap_or(0),
            },
        }
    }
}

/// Returns every script that a node must have loaded.
pub(crate) fn get_scripts() -> [&'static Script; 3] {
    [&LOCK_OPERATIONS_SCRIPT, &POLL_STATE_SCRIPT, &UPDATE_STATE_SCRIPT]
}

impl CommandEncoder<'_> {
    /// Returns the Pub/Sub channel of this client's notifications.
    pub(crate) fn format_notification_channel(&self) -> String {
        format!("{}{}", self.format_channel_prefix(), self.client_id)
    }

    /// Encodes one script call for all `operations`. There must be at least one.
    pub(crate) fn encode_lock_operations<'a>(
        &self,
        operations: impl ExactSizeIterator<Item = &'a LockOperation>,
    ) -> Cmd {
        let operation_count = operations.len();
        let mut command = Cmd::with_capacity(operation_count + 7, operation_count * 160 + 256);
        command
            .arg("EVALSHA")
            .arg(LOCK_OPERATIONS_SCRIPT.hash())
            .arg(operation_count + 1)
            .arg(format!("{}:node", self.key_prefix));
        // One buffer serves all lock keys. Its last 32 bytes are overwritten with each digest.
        let mut lock_key = format!("{}:held:{:032}", self.key_prefix, 0).into_bytes();
        let mut input = Vec::with_capacity(HEADER_BYTES + operation_count * OPERATION_BYTES);
        pack_i64s(&mut input, [self.client_id, MAX_TOKEN_LEAD_MICROS].map(u64::cast_signed));
        for operation in operations {
            let digest = lock_key.last_chunk_mut::<32>().expect("the key ends with 32 digits");
            hex::encode_to_slice(operation.attempt.key.0, digest).expect("a digest has 16 bytes");
            command.arg(&lock_key[..]);
            pack_operation(&mut input, operation);
        }
        command.arg(self.run_id).arg(self.format_channel_prefix()).arg(input);
        command
    }

    pub(crate) fn encode_control_request(&self, request: ControlRequest) -> Cmd {
        match request {
            ControlRequest::PollState { set_ids, max_ttl, recovery_nonce } => self
                .start_control_command(&POLL_STATE_SCRIPT)
                .arg(recovery_nonce)
                .arg(set_ids.map_or_default(|[old_id, new_id]| format!("{old_id}+{new_id}")))
                .arg(to_micros(max_ttl))
                .arg(to_micros(HEARTBEAT_TIMEOUT))
                .take(),
            ControlRequest::UpdateState(update) => self
                .start_control_command(&UPDATE_STATE_SCRIPT)
                .arg(update.term.number)
                .arg(update.term.from_set)
                .arg(update.term.to_set)
                .arg(update.term.is_joint)
                .arg(update.is_member)
                .arg(update.token_floor)
                .arg(update.admission_nonce.unwrap_or(0))
                .arg(update.replaced_term_number.map_or_default(|number| number.to_string()))
                .take(),
        }
    }

    fn start_control_command(&self, script: &Script) -> Cmd {
        let keys = ["node", "joining"].map(|suffix| format!("{}:{suffix}", self.key_prefix));
        redis::cmd("EVALSHA").arg(script.hash()).arg(keys.len()).arg(&keys).arg(self.run_id).take()
    }

    fn format_channel_prefix(&self) -> String {
        format!("{}:bell:", self.key_prefix)
    }
}

fn pack_operation(input: &mut Vec<u8>, operation: &LockOperation) {
    let attempt = &operation.attempt;
    let slot = match attempt.access {
        Access::Exclusive { .. } => attempt.slot.into(),
        Access::Shared => SHARED_SLOT,
    };
    let permits = attempt.access.get_slot_count().into();
    let CommandFields { opcode, ttl, enqueued_at, token } =
        CommandFields::from_command(operation.command);
    pack_i64s(input, [opcode as i64, attempt.id.cast_signed(), slot, permits]);
    pack_i64s(input, [to_micros(ttl), enqueued_at, token].map(u64::cast_signed));
    pack_i64s(input, operation.set_ids.map(u64::cast_signed));
}

/// Decodes the result of [`CommandEncoder::encode_lock_operations`] into one reply for each operation.
pub(crate) fn decode_replies(value: &Value) -> impl Iterator<Item = Reply> {
    let bytes = if let Value::BulkString(bytes) = value { &bytes[..] } else { &[] };
    bytes.as_chunks::<REPLY_BYTES>().0.iter().map(|chunk| {
        let [code, detail, free_slot] = unpack_i64s(&mut &chunk[..]).unwrap_or_default();
        let detail = detail.cast_unsigned();
        match code {
            reply_code::GRANTED => Reply::Granted { max_token: detail },
            reply_code::TOKEN_REJECTED => Reply::TokenRejected { max_token: detail },
            reply_code::DENIED => {
                Reply::Denied { conflicting_holder: detail, free_slot: free_slot.try_into().ok() }
            }
            _ => Reply::Unavailable,
        }
    })
}

/// Decodes the reply to [`ControlRequest::PollState`].
pub(crate) fn decode_node_state(value: Value) -> Option<NodeState> {
    type StateReply = (String, u64, u64, u64, u64, u64, u64);
    let (state_reply, term_reply): (StateReply, [u64; 7]) = redis::from_redis_value(value).ok()?;
    let (
        nonce,
        recovery_micros,
        max_token,
        clock_micros,
        max_ttl_micros,
        agreement_micros,
        idle_micros,
    ) = state_reply;
    let [number, from_set, to_set, is_joint, is_member, term_age_micros, is_term_in_use] =
        term_reply;
    let recovery = (!nonce.is_empty()).then(|| RecoveryState {
        nonce: nonce.parse().unwrap_or(0),
        elapsed: Duration::from_micros(recovery_micros),
    });
    Some(NodeState {
        recovery,
        max_token,
        clock_micros,
        max_ttl: Duration::from_micros(max_ttl_micros),
        term: (to_set != 0).then_some(Term { number, to_set, from_set, is_joint: is_joint == 1 }),
        term_age: Duration::from_micros(term_age_micros),
        is_member: is_member == 1,
        is_term_in_use: is_term_in_use == 1,
        agreement_duration: Duration::from_micros(agreement_micros),
        idle_duration: Duration::from_micros(idle_micros),
    })
}

/// Decodes a message from [`CommandEncoder::format_notification_channel`].
pub(crate) fn decode_notification(mut message: &[u8]) -> Option<WakeNotification> {
    let [free_slot, free_slot_count] = unpack_i64s(&mut message).ok()?;
    let mut digest = [0; 16];
    hex::decode_to_slice(message, &mut digest).ok()?;
    Some(WakeNotification {
        key: LockKey(digest),
        free_slot: free_slot.try_into().ok()?,
        free_slot_count: free_slot_count.try_into().ok()?,
    })
}

fn to_micros(duration: Duration) -> u64 {
    duration.as_micros().try_into().unwrap_or(u64::MAX)
}
