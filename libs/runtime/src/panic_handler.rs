//! Aborts the process on a panic, unless the panic happens inside [`catch_panic`].

use std::any::Any;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;

#[cfg(panic = "abort")]
compile_error!("catch_panic needs panic = \"unwind\"");

tokio::task_local! {
    /// A marker that is set while a future inside [`catch_panic`] is being polled.
    static IS_CATCHING_PANIC: ();
}

/// A panic that [`catch_panic`] caught.
#[derive(Debug, thiserror::Error)]
#[error("panic: {message}")]
pub struct PanicError {
    message: String,
}

impl PanicError {
    fn from_payload(payload: &(dyn Any + Send)) -> Self {
        let formatted_message = payload.downcast_ref::<String>().map(String::as_str);
        let literal_message = payload.downcast_ref::<&str>().copied();
        Self { message: formatted_message.or(literal_message).unwrap_or_default().to_owned() }
    }
}

/// Installs the panic hook. Without the hook, a panic in a background task would leave a process that
/// passes its health checks and does not work.
pub fn abort_on_panic() {
    let print_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |info| {
        print_panic(info);
        if IS_CATCHING_PANIC.try_get().is_err() {
            std::process::abort();
        }
    }));
}

/// Runs `future`, and converts a panic in it into an error. After an error, the caller must discard
/// any state that `future` was modifying.
pub async fn catch_panic<T>(future: impl Future<Output = T>) -> Result<T, PanicError> {
    let result = IS_CATCHING_PANIC.scope((), AssertUnwindSafe(future).catch_unwind()).await;
    result.map_err(|payload| PanicError::from_payload(&*payload))
}
