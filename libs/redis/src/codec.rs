//! Packs integers as little-endian doubles, which a Lua script reads with one `struct.unpack` call.
//!
//! A double is Lua's only number type. It represents integers exactly up to 2^53.

/// The size of one packed number.
pub const NUMBER_BYTES: usize = size_of::<f64>();

/// The error for a script reply that has fewer numbers than expected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the script reply is truncated: expected {NUMBER_BYTES} more bytes, found {remaining_bytes}"
)]
pub struct TruncatedReply {
    remaining_bytes: usize,
}

/// Appends `numbers` to `buffer`.
#[inline]
#[expect(clippy::cast_precision_loss, reason = "the numbers are below 2^53")]
pub fn pack_u64s<const N: usize>(buffer: &mut Vec<u8>, numbers: [u64; N]) {
    buffer.extend_from_slice(numbers.map(|number| (number as f64).to_le_bytes()).as_flattened());
}

/// Appends `numbers` to `buffer`.
#[inline]
#[expect(clippy::cast_precision_loss, reason = "the numbers are below 2^53")]
pub fn pack_i64s<const N: usize>(buffer: &mut Vec<u8>, numbers: [i64; N]) {
    buffer.extend_from_slice(numbers.map(|number| (number as f64).to_le_bytes()).as_flattened());
}

/// Reads the first number of `bytes`, and advances `bytes` past it. A negative number becomes 0.
#[inline]
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "they are integers")]
pub fn unpack_u64(bytes: &mut &[u8]) -> Result<u64, TruncatedReply> {
    Ok(unpack_double(bytes)? as u64)
}

/// Reads the first `N` numbers of `bytes`, and advances `bytes` past them.
#[inline]
#[expect(clippy::cast_possible_truncation, reason = "the numbers are integers")]
pub fn unpack_i64s<const N: usize>(bytes: &mut &[u8]) -> Result<[i64; N], TruncatedReply> {
    let mut numbers = [0; N];
    for number in &mut numbers {
        *number = unpack_double(bytes)? as i64;
    }
    Ok(numbers)
}

#[inline]
fn unpack_double(bytes: &mut &[u8]) -> Result<f64, TruncatedReply> {
    let (number, remainder) =
        bytes.split_first_chunk().ok_or(TruncatedReply { remaining_bytes: bytes.len() })?;
    *bytes = remainder;
    Ok(f64::from_le_bytes(*number))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_round_trip_until_the_buffer_ends() {
        let max_exact_integer = (1 << 53) - 1;
        let mut buffer = Vec::new();
        pack_u64s(&mut buffer, [max_exact_integer]);
        pack_i64s(&mut buffer, [-1, 2]);
        assert_eq!(buffer[2 * NUMBER_BYTES..], 2.0_f64.to_le_bytes());
        buffer.push(0);

        let mut bytes = &buffer[..];
        assert_eq!(unpack_u64(&mut bytes), Ok(max_exact_integer));
        assert_eq!(unpack_i64s(&mut bytes), Ok([-1, 2]));
        assert_eq!(unpack_u64(&mut bytes), Err(TruncatedReply { remaining_bytes: 1 }));
    }
}
