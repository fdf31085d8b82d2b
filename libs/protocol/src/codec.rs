//! Frames a byte stream as JSON lines: one JSON message per line.
//!
//! A line that cannot be decoded is an item, not a stream error. The receiver can skip it and
//! continue, so the two ends of a stream may be of different versions.

use std::marker::PhantomData;
use std::{fmt, io};

use bytes::BytesMut;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::codec::{Decoder, Encoder, LinesCodec, LinesCodecError};

/// A codec that decodes messages of type `In`, and encodes any serialisable message.
pub struct JsonLinesCodec<In> {
    lines: LinesCodec,
    message_type: PhantomData<fn() -> In>,
}

/// Text that is sent unchanged, followed by a line feed. It lets many streams share one encoding of
/// a message.
#[derive(Clone, Copy)]
pub struct RawLine<'a>(pub &'a str);

/// A line that is not a message of the expected type. It omits the decoder's error, which could
/// quote a password.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the line is not a message that this version can decode")]
pub struct UndecodableLine;

/// An error that ends the stream.
#[derive(Debug, thiserror::Error)]
pub enum CodecError {
    /// A received line is longer than the codec allows.
    #[error("received a line that is longer than the maximum of {max_line_bytes} bytes")]
    LineTooLong {
        /// The maximum length of a line.
        max_line_bytes: usize,
    },
    /// A message cannot be serialised.
    #[error("cannot encode a message as JSON: {0}")]
    Encode(serde_json::Error),
    /// The transport failed, or a received line is not UTF-8.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl<In> JsonLinesCodec<In> {
    /// Creates a codec that receives lines of up to `max_line_bytes`. Sent lines are not limited.
    pub fn new(max_line_bytes: usize) -> Self {
        Self { lines: LinesCodec::new_with_max_length(max_line_bytes), message_type: PhantomData }
    }

    /// Returns the maximum length of a received line.
    pub fn max_line_bytes(&self) -> usize {
        self.lines.max_length()
    }

    fn convert_error(&self, error: LinesCodecError) -> CodecError {
        match error {
            LinesCodecError::MaxLineLengthExceeded => {
                CodecError::LineTooLong { max_line_bytes: self.max_line_bytes() }
            }
            LinesCodecError::Io(error) => CodecError::Io(error),
        }
    }
}

impl<In> fmt::Debug for JsonLinesCodec<In> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("JsonLinesCodec").field(&self.lines).finish()
    }
}

impl<In: DeserializeOwned> Decoder for JsonLinesCodec<In> {
    type Item = Result<In, UndecodableLine>;
    type Error = CodecError;

    fn decode(&mut self, buffer: &mut BytesMut) -> Result<Option<Self::Item>, CodecError> {
        let line = self.lines.decode(buffer).map_err(|error| self.convert_error(error))?;
        Ok(line.as_deref().map(decode_line))
    }

    fn decode_eof(&mut self, buffer: &mut BytesMut) -> Result<Option<Self::Item>, CodecError> {
        let line = self.lines.decode_eof(buffer).map_err(|error| self.convert_error(error))?;
        Ok(line.as_deref().map(decode_line))
    }
}

fn decode_line<In: DeserializeOwned>(line: &str) -> Result<In, UndecodableLine> {
    serde_json::from_str(line).map_err(|_| UndecodableLine)
}

impl<In, Out: Serialize> Encoder<&Out> for JsonLinesCodec<In> {
    type Error = CodecError;

    fn encode(&mut self, message: &Out, buffer: &mut BytesMut) -> Result<(), CodecError> {
        let line = serde_json::to_string(message).map_err(CodecError::Encode)?;
        self.encode(RawLine(&line), buffer)
    }
}

impl<In> Encoder<RawLine<'_>> for JsonLinesCodec<In> {
    type Error = CodecError;

    fn encode(&mut self, line: RawLine<'_>, buffer: &mut BytesMut) -> Result<(), CodecError> {
        self.lines.encode(line.0, buffer).map_err(|error| self.convert_error(error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_and_raw_lines_are_encoded_one_per_line() {
        let mut codec = JsonLinesCodec::<()>::new(1);
        let mut buffer = BytesMut::new();
        codec.encode(&["a\nb"], &mut buffer).unwrap();
        codec.encode(RawLine(""), &mut buffer).unwrap();
        codec.encode(RawLine("{}"), &mut buffer).unwrap();
        assert_eq!(buffer, "[\"a\\nb\"]\n\n{}\n");
    }

    #[test]
    fn decoding_continues_after_an_undecodable_line_and_waits_for_a_complete_line() {
        let mut codec = JsonLinesCodec::<u32>::new(16);
        let mut buffer = BytesMut::from("1\n\"text\"\n\n2\n3");
        for expected in [Ok(1), Err(UndecodableLine), Err(UndecodableLine), Ok(2)] {
            assert_eq!(codec.decode(&mut buffer).unwrap(), Some(expected));
        }
        assert_eq!(codec.decode(&mut buffer).unwrap(), None);
        assert_eq!(codec.decode_eof(&mut buffer).unwrap(), Some(Ok(3)));
    }

    #[test]
    fn a_line_over_the_maximum_length_is_a_stream_error() {
        let mut codec = JsonLinesCodec::<u32>::new(4);
        let mut buffer = BytesMut::from("1234\n12345\n");
        assert_eq!(codec.decode(&mut buffer).unwrap(), Some(Ok(1234)));
        let error = codec.decode(&mut buffer).unwrap_err();
        assert!(matches!(error, CodecError::LineTooLong { max_line_bytes: 4 }), "{error}");
    }
}
