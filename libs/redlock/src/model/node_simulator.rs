//! Models a node as a pure function. A real Redis computes each transition once, and the result is cached.
//!
//! The node's clock is constant, and a tick ages the stored timestamps instead. States that differ only in
//! how long ago something expired are then equal, so the model needs no bound on time.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use redis::{Arg, Cmd, Connection, Value};
use sluice_test_support::RedisServer;

use crate::LockKey;
use crate::codec::{self, CommandEncoder, ControlRequest, LockOperation};

pub const LOCK_KEY: LockKey = LockKey([0; 16]);
pub const LEASE_TTL: Duration = Duration::from_secs(1000);
/// With this tick, a lease survives one tick and expires at the second.
const TICK_MICROS: f64 = 600e6;
const NOW_SECONDS: u32 = 3000;
const NOW_MICROS: f64 = NOW_SECONDS as f64 * 1e6;
const NODE_REDIS_KEY: &str = "model:node";
const LOCK_REDIS_KEY: &str = "model:held:00000000000000000000000000000000";
/// The size of one packed holder or waiter. Its last double is the expiry time.
const LOCK_ENTRY_BYTES: usize = 40;
/// These fields only decide when a reconfiguration starts, and the model lets one start at any time.
const UNMODELED_FIELDS: [&str; 5] = ["used", "using", "using-since", "longest", "longest-until"];

/// The id of an interned [`NodeData`]. The default id is an empty node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeDataId(u32);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Message {
    Lock(LockOperation),
    Control(ControlRequest),
}

/// A text replacement in the scripts. `original` must occur exactly once.
#[derive(Clone, Copy)]
pub struct Mutation {
    pub original: &'static str,
    pub replacement: &'static str,
}

/// The whole state of one node.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct NodeData {
    run_id: u8,
    node_fields: BTreeMap<String, Vec<u8>>,
    packed_lock: Option<Vec<u8>>,
}

pub struct NodeSimulator {
    _server: RedisServer,
    connection: Connection,
    /// The hash of each modified script, by the hash of its original.
    script_hashes: HashMap<Vec<u8>, String>,
    data_by_id: Vec<NodeData>,
    ids_by_data: HashMap<NodeData, NodeDataId>,
    message_cache: HashMap<(NodeDataId, Message), (NodeDataId, Value)>,
    tick_cache: HashMap<NodeDataId, NodeDataId>,
}

impl NodeSimulator {
    /// Starts a Redis server, and loads the scripts with a constant clock and with `mutation` applied.
    pub fn start(mutation: Option<Mutation>) -> Self {
        let server = RedisServer::start();
        let mut connection = server.connect();
        let mut script_hashes = HashMap::new();
        let mut match_count = 0;
        for script in codec::get_scripts() {
            let mut source = script.source().to_owned();
            if let Some(Mutation { original, replacement }) = mutation {
                match_count += source.matches(original).count();
                source = source.replace(original, replacement);
            }
            source = source.replace(r#"redis.call("TIME")"#, &format!("{{ {NOW_SECONDS}, 0 }}"));
            let modified_hash = redis::Script::new(&source).load(&mut connection).unwrap();
            script_hashes.insert(script.hash().into(), modified_hash);
        }
        if let Some(Mutation { original, .. }) = mutation {
            assert_eq!(match_count, 1, "expected one occurrence of {original:?} in the scripts");
        }
        let mut simulator = Self {
            _server: server,
            connection,
            script_hashes,
            data_by_id: Vec::new(),
            ids_by_data: HashMap::new(),
            message_cache: HashMap::new(),
            tick_cache: HashMap::new(),
        };
        simulator.intern_data(NodeData::default());
        simulator
    }

    /// Returns `node` after a restart: a new `run_id`, and the data of `snapshot`.
    pub fn restart_node(&mut self, node: NodeDataId, snapshot: NodeDataId) -> NodeDataId {
        let run_id = self.get_data(node).run_id + 1;
        self.intern_data(NodeData { run_id, ..self.get_data(snapshot).clone() })
    }

    /// Returns `node` one tick later.
    pub fn advance_time(&mut self, node: NodeDataId) -> NodeDataId {
        if let Some(next_node) = self.tick_cache.get(&node) {
            return *next_node;
        }
        let mut data = self.get_data(node).clone();
        for (field, value) in &mut data.node_fields {
            if field.ends_with("-since") {
                let timestamp: f64 = str::from_utf8(value).unwrap().parse().unwrap();
                let aged_timestamp = (timestamp - TICK_MICROS).max(NOW_MICROS - 2.0 * TICK_MICROS);
                *value = aged_timestamp.to_string().into();
            }
        }
        if let Some(packed_lock) = &mut data.packed_lock {
            let entries = packed_lock.chunks(LOCK_ENTRY_BYTES);
            *packed_lock = entries.filter_map(age_lock_entry).flatten().collect();
        }
        data.packed_lock.take_if(|packed_lock| packed_lock.is_empty());
        let next_node = self.intern_data(data);
        self.tick_cache.insert(node, next_node);
        next_node
    }

    /// Returns `node` after it has handled `message`, and its reply.
    pub fn handle_message(&mut self, node: NodeDataId, message: Message) -> (NodeDataId, Value) {
        if let Some(cached_result) = self.message_cache.get(&(node, message)) {
            return cached_result.clone();
        }
        let data = self.get_data(node);
        let run_id = data.run_id;
        let mut pipeline = redis::pipe();
        pipeline.del(&[NODE_REDIS_KEY, LOCK_REDIS_KEY]).ignore();
        for (field, value) in &data.node_fields {
            pipeline.hset(NODE_REDIS_KEY, field, value).ignore();
        }
        if let Some(packed_lock) = &data.packed_lock {
            pipeline.set(LOCK_REDIS_KEY, packed_lock).ignore();
        }
        pipeline.add_command(self.encode_message(run_id, message));
        pipeline.hdel(NODE_REDIS_KEY, &UNMODELED_FIELDS).ignore();
        pipeline.hgetall(NODE_REDIS_KEY).get(LOCK_REDIS_KEY);
        let (reply, node_fields, packed_lock): (Value, _, _) =
            pipeline.query(&mut self.connection).unwrap();
        let next_node = self.intern_data(NodeData { run_id, node_fields, packed_lock });
        self.message_cache.insert((node, message), (next_node, reply.clone()));
        (next_node, reply)
    }

    /// Encodes `message` as a client does, but with the hash of the modified script.
    fn encode_message(&self, run_id: u8, message: Message) -> Cmd {
        let encoder =
            CommandEncoder { key_prefix: "model", client_id: 1, run_id: &run_id.to_string() };
        let original_command = match message {
            Message::Lock(operation) => encoder.encode_lock_operations([operation].iter()),
            Message::Control(request) => encoder.encode_control_request(request),
        };
        let mut command = Cmd::new();
        for argument in original_command.args_iter() {
            let Arg::Simple(bytes) = argument else { unreachable!("a script call has no cursor") };
            command.arg(self.script_hashes.get(bytes).map_or(bytes, String::as_bytes));
        }
        command
    }

    fn get_data(&self, node: NodeDataId) -> &NodeData {
        &self.data_by_id[node.0 as usize]
    }

    fn intern_data(&mut self, mut data: NodeData) -> NodeDataId {
        if data.node_fields.get("joint").is_none_or(|is_joint| is_joint != b"1") {
            // The protocol uses the age of a term only if the term is joint.
            data.node_fields.remove("term-since");
        }
        *self.ids_by_data.entry(data).or_insert_with_key(|data| {
            self.data_by_id.push(data.clone());
            NodeDataId(u32::try_from(self.data_by_id.len() - 1).unwrap())
        })
    }
}

/// Returns a packed lock entry one tick later, or `None` if it has then expired.
fn age_lock_entry(entry: &[u8]) -> Option<Vec<u8>> {
    let (other_fields, packed_expiry) = entry.split_last_chunk().unwrap();
    let expires_at = f64::from_le_bytes(*packed_expiry) - TICK_MICROS;
    (expires_at > NOW_MICROS).then(|| [other_fields, &expires_at.to_le_bytes()].concat())
}
