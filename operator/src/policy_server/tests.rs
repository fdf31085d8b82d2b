//! The path from the watches to a sidecar's stream, against a mock API server.

use axum::http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::{Value, json};
use sluice_crds::constants::TOKEN_AUDIENCE;
use sluice_protocol::stream::{MAX_SNAPSHOT_BYTES, Report, SecretString};
use sluice_test_support::{MockBody, MockUpstream, RUNTIME, build_body, wait_until};
use tokio::net::TcpListener;

use super::*;
use crate::fixtures::build_context;
use crate::pki::{create_acceptor, create_connector};

type ClientStream =
    Framed<tokio_rustls::client::TlsStream<TcpStream>, JsonLinesCodec<OperatorMessage>>;

/// Lists one pod and one `RateLimit` in the namespace `shop`, and binds each token to the pod whose uid
/// is that token. A watch never responds.
async fn handle_api_request(request: Request<Incoming>) -> Response<MockBody> {
    let uri = request.uri().clone();
    if uri.query().is_some_and(|query| query.contains("watch=true")) {
        return std::future::pending().await;
    }
    let metadata = json!({ "name": "a", "namespace": "shop", "uid": "uid-a" });
    let build_list = |items| json!({ "metadata": { "resourceVersion": "1" }, "items": items });
    let body = match uri.path().rsplit('/').next().unwrap() {
        "pods" => build_list(json!([{ "metadata": metadata }])),
        "ratelimits" => build_list(json!([{ "metadata": metadata, "spec": { "selector": {} } }])),
        "tokenreviews" => {
            let bytes = request.into_body().collect().await.unwrap().to_bytes();
            let review: Value = serde_json::from_slice(&bytes).unwrap();
            let extra =
                json!({ "authentication.kubernetes.io/pod-uid": [review["spec"]["token"]] });
            let user = json!({ "username": "system:serviceaccount:shop:default", "extra": extra });
            json!({ "status": { "authenticated": true, "audiences": [TOKEN_AUDIENCE], "user": user } })
        }
        _ => build_list(json!([])),
    };
    Response::new(build_body(body.to_string()))
}

struct Harness {
    server: Arc<PolicyServer>,
    _api_server: MockUpstream,
}

impl Harness {
    /// Returns when the pod's snapshot has been computed.
    fn start() -> Self {
        let api_server = MockUpstream::start_http(handle_api_request);
        let context = build_context(api_server.address);
        let acceptor = create_acceptor("operator".into(), context.keys.ca.subscribe()).unwrap();
        let server = RUNTIME.block_on(async {
            let namespaces = NamespaceSupervisor::start(context.clone()).await;
            PolicyServer::start(context, namespaces, acceptor)
        });
        let harness = Self { server, _api_server: api_server };
        wait_until(|| harness.get_channels().has_pod("uid-a"), |has_pod| *has_pod);
        harness
    }

    fn get_channels(&self) -> NamespaceChannels {
        self.server.namespaces.get_channels("shop").unwrap()
    }

    async fn connect_with_token(&self, token: SecretString) -> ClientStream {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (accepted, _) = listener.accept().await.unwrap();
        tokio::spawn(self.server.clone().serve_connection(accepted));
        let connector = create_connector(&self.server.context.keys.get_ca_bundle()).unwrap();
        let stream = connector.connect("operator".try_into().unwrap(), stream).await.unwrap();
        let mut stream = Framed::new(stream, JsonLinesCodec::new(MAX_SNAPSHOT_BYTES));
        stream.send(&SidecarMessage::Hello { token }).await.unwrap();
        stream
    }

    fn wait_for_report(&self) {
        wait_until(|| self.get_channels().reports.get("uid-a"), Option::is_some);
    }
}

#[test]
fn a_pod_receives_its_snapshot_and_its_report_is_stored_after_an_undecodable_line() {
    let harness = Harness::start();
    assert_eq!(harness.server.namespaces.list_tenants(), ["shop".to_owned()].into());
    let mut stream = RUNTIME.block_on(harness.connect_with_token(SecretString("uid-a".into())));
    let message = RUNTIME.block_on(stream.next()).unwrap().unwrap().unwrap();
    let OperatorMessage::Snapshot(snapshot) = message else {
        panic!("expected a snapshot: {message:?}");
    };
    assert_eq!(snapshot.resources[0].name, "a");
    let heartbeat = OperatorMessage::Heartbeat { reconnect_jitter_ms: 2 };
    assert_eq!(harness.server.build_heartbeat(), heartbeat);

    RUNTIME.block_on(stream.send(RawLine(r#"{"fromANewerVersion":1}"#))).unwrap();
    RUNTIME.block_on(stream.send(&SidecarMessage::Report(Report::default()))).unwrap();
    harness.wait_for_report();
    drop(stream);
    wait_until(|| harness.server.stream_count.load(Ordering::Relaxed), |count| *count == 0);
}

#[test]
fn a_pod_that_is_not_cached_is_rejected() {
    let harness = Harness::start();
    let mut stream = RUNTIME.block_on(harness.connect_with_token(SecretString("uid-b".into())));
    let message = RUNTIME.block_on(stream.next()).unwrap().unwrap().unwrap();
    assert_eq!(message, OperatorMessage::Rejected(AuthenticationError::UnknownPod.to_string()));
}

#[test]
fn a_replica_relays_the_report_of_a_pod_after_a_heartbeat() {
    let harness = Harness::start();
    let token = harness.server.context.keys.derive_relay_token();
    let mut stream = RUNTIME.block_on(harness.connect_with_token(token));
    let report = SidecarMessage::Report(Report::default());
    let message = json!({ "namespace": "shop", "pod": "uid-a", "message": report });
    RUNTIME.block_on(stream.send(RawLine(""))).unwrap();
    RUNTIME.block_on(stream.send(&message)).unwrap();
    harness.wait_for_report();
}
