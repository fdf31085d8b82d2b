//! Sends HTTP requests, either through hyper or as raw bytes. No request is retried.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request, Version};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::Value;

use crate::RUNTIME;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// A builder of one request, which is sent on a new connection.
#[must_use]
pub struct TestRequest {
    head: http::request::Builder,
    body: Bytes,
    timeout: Duration,
}

/// A complete response.
#[derive(Debug)]
pub struct TestResponse {
    /// The status code.
    pub status: u16,
    /// The headers, followed by any trailers.
    pub headers: HeaderMap,
    /// The body.
    pub body: Bytes,
}

impl TestRequest {
    /// Creates a request to `server`. `request_line` is a method and a path, such as `GET /`.
    pub fn new(server: SocketAddr, request_line: &str) -> Self {
        let (method, path) = request_line.split_once(' ').unwrap();
        Self {
            head: Request::builder().method(method).uri(format!("http://{server}{path}")),
            body: Bytes::new(),
            timeout: DEFAULT_TIMEOUT,
        }
    }

    /// Appends a header.
    pub fn header(self, name: &str, value: &str) -> Self {
        Self { head: self.head.header(name, value), ..self }
    }

    /// Sets the body.
    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Sets the time after which the client closes the connection. The default is 60 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Selects cleartext HTTP/2.
    pub fn http2(self) -> Self {
        Self { head: self.head.version(Version::HTTP_2), ..self }
    }

    /// Sends the request. Panics unless a complete response arrives.
    #[track_caller]
    pub fn send(self) -> TestResponse {
        self.try_send().unwrap()
    }

    /// Sends the request, and reads the complete response.
    pub fn try_send(self) -> anyhow::Result<TestResponse> {
        let request = self.head.body(Full::new(self.body))?;
        let is_http2 = request.version() == Version::HTTP_2;
        let client = Client::builder(TokioExecutor::new()).http2_only(is_http2).build_http();
        let round_trip = async {
            let (mut head, body) = client.request(request).await?.into_parts();
            let body = body.collect().await?;
            head.headers.extend(body.trailers().cloned().unwrap_or_default());
            Ok(TestResponse {
                status: head.status.as_u16(),
                headers: head.headers,
                body: body.to_bytes(),
            })
        };
        RUNTIME.block_on(async { tokio::time::timeout(self.timeout, round_trip).await })?
    }
}

impl TestResponse {
    /// Parses the body. Panics unless it is JSON.
    #[track_caller]
    pub fn parse_json(&self) -> Value {
        serde_json::from_slice(&self.body)
            .unwrap_or_else(|_| panic!("the response body is not JSON: {self:?}"))
    }

    /// Returns the value of the header or trailer `name`, or an empty string if it is absent.
    pub fn get_header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

/// A TCP connection on which the test writes HTTP/1 itself.
pub struct RawConnection {
    /// The socket, which has a read timeout of 60 s.
    pub stream: TcpStream,
}

impl RawConnection {
    /// Connects to `server`.
    pub fn connect(server: SocketAddr) -> Self {
        let stream = TcpStream::connect(server).unwrap();
        stream.set_read_timeout(Some(DEFAULT_TIMEOUT)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self { stream }
    }

    /// Sends `text`, with each line feed converted to CRLF.
    pub fn send(&mut self, text: &str) -> &mut Self {
        self.stream.write_all(text.replace('\n', "\r\n").as_bytes()).unwrap();
        self
    }

    /// Reads up to and including `delimiter`, or until the connection closes. Carriage returns are
    /// dropped.
    pub fn read_until(&mut self, delimiter: &str) -> String {
        let mut text = String::new();
        let mut buffer = [0];
        while !text.ends_with(delimiter) {
            match self.stream.read(&mut buffer) {
                Ok(0) => break,
                Err(error) if error.kind() == ErrorKind::ConnectionReset => break,
                Err(error) => panic!("{error}, after reading {text:?}"),
                Ok(_) if buffer == *b"\r" => {}
                Ok(_) => text.push(char::from(buffer[0])),
            }
        }
        text
    }

    /// Reads until the connection closes.
    pub fn read_to_end(&mut self) -> String {
        // `read_until` drops carriage returns, so this delimiter never matches.
        self.read_until("\r")
    }

    /// Reads one response, which must have a `Content-Length`.
    pub fn read_response(&mut self) -> String {
        let head = self.read_until("\n\n");
        let content_length = head
            .lines()
            .find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok())
            .unwrap_or_else(|| panic!("the response has no Content-Length: {head:?}"));
        let mut body = vec![0; content_length];
        self.stream.read_exact(&mut body).unwrap();
        head + &String::from_utf8_lossy(&body)
    }
}
