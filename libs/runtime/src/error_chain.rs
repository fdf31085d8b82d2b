//! Formats an error together with its sources.

use std::error::Error;

/// Returns the messages of `error` and of each of its sources, joined by `": "`. A source is omitted
/// if an earlier message already includes its text.
pub fn format_error_chain(error: &dyn Error) -> String {
    let mut text = error.to_string();
    for source in std::iter::successors(error.source(), |&error| error.source()) {
        let message = source.to_string();
        if !text.contains(&message) {
            text.push_str(": ");
            text.push_str(&message);
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    #[derive(Debug, thiserror::Error)]
    #[error("cannot connect")]
    struct ConnectError(#[source] io::Error);

    #[derive(Debug, thiserror::Error)]
    #[error("request failed: {0}")]
    struct RequestError(#[source] ConnectError);

    #[test]
    fn the_root_cause_is_included_and_no_message_is_repeated() {
        let error = RequestError(ConnectError(io::Error::other("connection refused")));
        assert_eq!(
            format_error_chain(&error),
            "request failed: cannot connect: connection refused"
        );
    }
}
