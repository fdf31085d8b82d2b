//! Authentication of a sidecar by a TokenReview of its pod-bound service account token.

use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, UserInfo};
use kube::api::PostParams;
use kube::{Api, Client};
use sluice_crds::constants::{INJECT_LABEL, TOKEN_AUDIENCE};
use sluice_protocol::codec::CodecError;
use sluice_protocol::stream::SecretString;
use sluice_runtime::format_error_chain;

const SERVICE_ACCOUNT_PREFIX: &str = "system:serviceaccount:";
const POD_UID_KEY: &str = "authentication.kubernetes.io/pod-uid";

/// The pod to which a token is bound.
pub struct PodIdentity {
    pub namespace: String,
    pub uid: String,
}

/// The reason that a client is rejected. Its text is sent to the client.
#[derive(Debug, thiserror::Error)]
pub enum AuthenticationError {
    #[error("connection closed before the Hello message")]
    ClosedBeforeHello,
    #[error(transparent)]
    Codec(#[from] CodecError),
    #[error("expected Hello as the first message")]
    ExpectedHello,
    #[error("cannot review the token: {}", format_error_chain(.0))]
    Review(#[from] kube::Error),
    #[error("the token is not valid for the audience {TOKEN_AUDIENCE}")]
    InvalidToken,
    #[error("the token is not bound to a pod")]
    UnboundToken,
    #[error("this pod is not yet known to have the label {INJECT_LABEL}")]
    UnknownPod,
}

pub async fn review_token(
    client: Client,
    SecretString(token): SecretString,
) -> Result<PodIdentity, AuthenticationError> {
    let spec = TokenReviewSpec { token: Some(token), audiences: Some(vec![TOKEN_AUDIENCE.into()]) };
    let review = TokenReview { spec, ..TokenReview::default() };
    let review = Api::all(client).create(&PostParams::default(), &review).await?;
    let status = review.status.unwrap_or_default();
    // An authenticator that does not support audiences accepts the token and returns none.
    let has_audience = status.audiences.iter().flatten().any(|audience| audience == TOKEN_AUDIENCE);
    if status.authenticated != Some(true) || !has_audience {
        return Err(AuthenticationError::InvalidToken);
    }
    status.user.and_then(PodIdentity::from_user).ok_or(AuthenticationError::UnboundToken)
}

impl PodIdentity {
    fn from_user(user: UserInfo) -> Option<Self> {
        let username = user.username?;
        let (namespace, _) = username.strip_prefix(SERVICE_ACCOUNT_PREFIX)?.split_once(':')?;
        let uid = user.extra?.remove(POD_UID_KEY)?.pop()?;
        Some(Self { namespace: namespace.to_owned(), uid })
    }
}
