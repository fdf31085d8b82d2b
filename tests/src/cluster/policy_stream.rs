//! Connects to the operator's policy stream in the role of a sidecar.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use futures_util::{SinkExt, StreamExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};
use tokio_util::codec::{Framed, LinesCodec};

use super::Namespace;

/// An open policy stream.
pub struct PolicyStream(Framed<TlsStream<TcpStream>, LinesCodec>);

impl Namespace {
    /// Creates a TLS connector that trusts the operator's CA.
    pub fn create_operator_connector(&self) -> TlsConnector {
        // The template uses tabs because `run_kubectl` splits its arguments at spaces.
        let template = "{{index\t.data\t\"ca.crt\"|base64decode}}";
        let arguments =
            format!("get secret/sluice --namespace sluice-system --template {template}");
        let ca_pem = self.run_kubectl(&arguments).expect_success();
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(ca_pem.as_bytes()).unwrap()).unwrap();
        let builder = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions();
        Arc::new(builder.unwrap().with_root_certificates(roots).with_no_client_auth()).into()
    }
}

impl PolicyStream {
    /// Connects to `operator`, and sends a `hello` message with `token`.
    pub async fn connect(
        operator: SocketAddr,
        connector: &TlsConnector,
        token: &str,
    ) -> anyhow::Result<Self> {
        let tcp_stream = TcpStream::connect(operator).await?;
        tcp_stream.set_nodelay(true)?;
        let tls_stream =
            connector.connect("sluice.sluice-system.svc".try_into()?, tcp_stream).await?;
        let mut stream = Self(Framed::new(tls_stream, LinesCodec::new()));
        stream.send(&json!({ "hello": { "token": token } })).await?;
        Ok(stream)
    }

    /// Sends `message`.
    pub async fn send(&mut self, message: &Value) -> anyhow::Result<()> {
        Ok(self.0.send(message.to_string()).await?)
    }

    /// Receives the next message.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> anyhow::Result<T> {
        let line = self.0.next().await.context("the operator closed the policy stream")??;
        Ok(serde_json::from_str(&line)?)
    }
}
