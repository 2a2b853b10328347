//! Classifies a failed request as transient or fatal, and finds its cause.

use std::error::Error;

use object_store::client::HttpError;

use super::replies::element;

/// The error codes that are transient, whatever their status. So is every code that mentions throttling.
const TRANSIENT_CODES: [&str; 14] = [
    "BadDigest",
    "BandwidthLimitExceeded",
    "ExpiredToken",
    "IDPCommunicationError",
    "IncompleteBody",
    "InternalError",
    "LimitExceededException",
    "PriorRequestNotComplete",
    "RequestLimitExceeded",
    // A process was paused between signing a request and sending it.
    "RequestTimeTooSkewed",
    "RequestTimeout",
    "RequestTimeoutException",
    "SlowDown",
    "TooManyRequestsException",
];
/// The beginnings of the client's messages for a successful reply that lacked its result.
const UNREADABLE_REPLIES: [&str; 3] =
    ["Got invalid multipart response", "Got invalid list response", "ETag Header missing"];

pub(super) struct RequestFailure {
    pub is_transient: bool,
    pub status: Option<u16>,
    pub cause: String,
}

impl RequestFailure {
    pub(super) fn silence() -> Self {
        Self { is_transient: true, status: None, cause: "the store did not answer".into() }
    }

    pub(super) fn panic() -> Self {
        Self { is_transient: false, status: None, cause: "the client panicked".into() }
    }
}

pub(super) fn of(error: &object_store::Error) -> RequestFailure {
    let chain: Vec<_> = std::iter::successors(Some(error as &dyn Error), |&error| error.source()).collect();
    let innermost = chain.last().map(ToString::to_string).unwrap_or_default();
    if !chain.iter().any(|error| error.is::<HttpError>()) {
        let mut texts = chain.iter().map(ToString::to_string);
        return match texts.find(|text| UNREADABLE_REPLIES.iter().any(|start| text.starts_with(start))) {
            Some(cause) => RequestFailure { is_transient: true, status: None, cause },
            None => of_response(&innermost),
        };
    }
    // Without keys, the client asks the machine's metadata service for some.
    let whole = error.to_string();
    let is_for_keys = ["/latest/api/token", "/latest/meta-data/"].iter().any(|path| whole.contains(path));
    let hint = if is_for_keys { "there are no keys, and the instance gave none: " } else { "" };
    RequestFailure { is_transient: true, status: None, cause: format!("{hint}{innermost}") }
}

/// Classifies an error reply. The client's type for such an error is private, so its text has to be parsed.
fn of_response(text: &str) -> RequestFailure {
    let status = text.split_once("status code: ").and_then(|(_, rest)| rest.get(..3)?.parse().ok());
    let code = element(text, "Code");
    let is_transient = matches!(status, Some(408 | 409 | 429 | 500 | 502..))
        || code.is_some_and(|code| code.contains("Throttl") || TRANSIENT_CODES.contains(&code));
    // Only the code and the message are kept. The rest of the body may repeat the request's headers,
    // including a session token.
    let cause = match code {
        Some(code) => {
            let hint = match code {
                "SignatureDoesNotMatch" => " Check the secret access key.",
                "InvalidAccessKeyId" => " Check the access key id.",
                "AccessDenied" => " Check that the bucket exists, and that the keys are allowed to do this.",
                _ => "",
            };
            format!("{code}: {}{hint}", element(text, "Message").unwrap_or_default())
        }
        None => text.into(),
    };
    RequestFailure { is_transient, status, cause }
}
