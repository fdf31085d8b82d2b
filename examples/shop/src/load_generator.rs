//! The load generator behind `shop visit`.

use std::num::{NonZeroU32, NonZeroUsize};
use std::pin::pin;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::{Method, Request, Response, Uri};
use http_body_util::{BodyExt, Full};

use crate::client::{HttpClient, create_client_builder};
use crate::summary::{Sample, Summary};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct LoadGenerator {
    /// The URLs, which are used in round-robin order.
    #[arg(required = true)]
    urls: Vec<Uri>,
    #[arg(short = 'n', long, default_value_t = 1)]
    requests: usize,
    /// How many requests are in flight at once.
    #[arg(short, long, default_value = "4")]
    concurrency: NonZeroUsize,
    #[arg(short = 'X', long, default_value = "GET")]
    method: Method,
    /// `{n}` in a value is replaced by the request's index.
    #[arg(short = 'H', long, value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// Reuse connections. Otherwise a Service picks a pod for each request.
    #[arg(long)]
    keep_alive: bool,
    /// Use HTTP/2.
    #[arg(long)]
    http2: bool,
    /// The delay in milliseconds between a response and the same worker's next request.
    #[arg(long = "rest-ms", default_value_t = 0)]
    delay_ms: u64,
    /// Send this many requests a second, until standard input closes.
    #[arg(long, conflicts_with = "requests")]
    steady: Option<NonZeroU32>,
    /// Rotate through this many values of X-User, and report which version served each user.
    #[arg(long)]
    users: Option<NonZeroUsize>,
}

impl LoadGenerator {
    pub async fn run(self) -> anyhow::Result<()> {
        let client = create_client_builder()
            .pool_max_idle_per_host(if self.keep_alive { usize::MAX } else { 0 })
            .http2_only(self.http2)
            .build_http();
        let samples = self
            .schedule_requests()
            .zip(stream::iter(self.urls.iter().cycle()))
            .map(|(index, url)| self.take_sample(&client, url, index))
            .buffer_unordered(self.concurrency.get());
        let mut samples = pin!(samples);
        let mut summary = Summary::default();
        while let Some(sample) = samples.next().await {
            summary.record_sample(sample)?;
        }
        summary.print_report();
        Ok(())
    }

    /// Yields the index of each request when the request is due.
    fn schedule_requests(&self) -> impl Stream<Item = usize> {
        let Some(rate) = self.steady else { return stream::iter(0..self.requests).left_stream() };
        let mut interval = tokio::time::interval(Duration::from_secs(1) / rate.get());
        interval.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
        let stdin_closed = tokio::task::spawn_blocking(|| {
            std::io::copy(&mut std::io::stdin(), &mut std::io::sink())
        });
        let ticks = stream::poll_fn(move |context| interval.poll_tick(context).map(Some));
        ticks.enumerate().map(|(index, _)| index).take_until(stdin_closed).right_stream()
    }

    async fn take_sample(&self, client: &HttpClient, url: &Uri, index: usize) -> Sample {
        let user = self.users.map(|user_count| index % user_count);
        let response =
            tokio::time::timeout(REQUEST_TIMEOUT, self.send_request(client, url, index, user))
                .await
                .unwrap_or_else(|elapsed| Err(elapsed.into()));
        let completed_at = Instant::now();
        tokio::time::sleep(Duration::from_millis(self.delay_ms)).await;
        Sample { user, response, completed_at }
    }

    async fn send_request(
        &self,
        client: &HttpClient,
        url: &Uri,
        index: usize,
        user: Option<usize>,
    ) -> anyhow::Result<Response<Bytes>> {
        let mut request = Request::builder().method(&self.method).uri(url);
        for line in &self.header {
            let (name, value) = line.split_once(':').unwrap_or((line, ""));
            request = request.header(name, value.trim().replace("{n}", &index.to_string()));
        }
        if let Some(user) = user {
            request = request.header("x-user", user);
        }
        let (head, body) = client.request(request.body(Full::default())?).await?.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
    }
}
