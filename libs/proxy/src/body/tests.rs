//! Tests of body hooks and of buffering.

use futures_util::stream;
use http_body_util::StreamBody;
use parking_lot::Mutex;

use super::*;

type EventLog = Arc<Mutex<Vec<String>>>;

struct LoggingHook {
    name: &'static str,
    events: EventLog,
}

impl LoggingHook {
    fn log_event(&self, event: &str) {
        self.events.lock().push(format!("{}: {event}", self.name));
    }
}

impl BodyHook for LoggingHook {
    fn on_frame(&mut self, frame: &hyper::Result<Frame<Bytes>>) {
        self.log_event(str::from_utf8(frame.as_ref().unwrap().data_ref().unwrap()).unwrap());
    }
}

impl Drop for LoggingHook {
    fn drop(&mut self) {
        self.log_event("drop");
    }
}

fn build_streaming_body(chunks: [&'static str; 2]) -> Body {
    let frames = chunks.map(|chunk| Ok(Frame::data(Bytes::from(chunk))));
    Body::from_http_body(StreamBody::new(stream::iter(frames)))
}

fn add_logging_hooks(body: &mut Body, names: &[&'static str]) -> EventLog {
    let events = EventLog::default();
    for &name in names {
        body.add_hook(Box::new(LoggingHook { name, events: events.clone() }));
    }
    events
}

#[tokio::test]
async fn hooks_observe_every_frame_and_are_dropped_in_order_of_addition() {
    let mut body = build_streaming_body(["x", "y"]);
    let events = add_logging_hooks(&mut body, &["a", "b"]);
    assert_eq!(body.collect().await.unwrap().to_bytes(), "xy");
    let expected = ["a: x", "b: x", "a: y", "b: y", "a: drop", "b: drop"];
    assert_eq!(*events.lock(), expected);
}

#[tokio::test]
async fn a_hook_observes_a_buffered_frame_only_when_it_is_consumed() {
    let mut body = build_streaming_body(["x", "y"]);
    let events = add_logging_hooks(&mut body, &["a"]);
    body.read_ahead().await.unwrap();
    assert!(events.lock().is_empty());
    body.frame().await.unwrap().unwrap();
    drop(body);
    assert_eq!(*events.lock(), ["a: x", "a: drop"]);
}

#[tokio::test]
async fn prepended_frames_precede_buffered_frames() {
    let mut body = build_streaming_body(["x", "y"]);
    let mut frames = FrameBuffer::default();
    frames.push_copy(&body.frame().await.unwrap().unwrap());
    body.read_ahead().await.unwrap();
    body.prepend_frames(frames);
    assert_eq!(body.read_to_end(2).await.unwrap(), "xy");
}

#[tokio::test]
async fn read_to_end_rejects_a_body_over_the_limit() {
    let result = Body::from_bytes("xyz").read_to_end(2).await;
    assert_eq!(result, Err(BodyError::TooLarge { max_bytes: 2 }));
}
