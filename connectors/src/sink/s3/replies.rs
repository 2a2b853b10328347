//! Checks the store's replies before the client reads them.
//!
//! S3 may send the status 200 at once, keep the connection alive with spaces, and only then say whether the
//! request worked. The client mistakes some such failures for successes. It also mistakes a success for a
//! failure if the object's key contains the name of an error. So this module turns a 200 that lacks its
//! result into a 500, and cuts the result of a completed upload down to the one element that is needed.

use std::pin::Pin;
use std::sync::Arc;

use millpond_core::SinkContext;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpResponseBody, HttpService,
    ReqwestConnector,
};
use reqwest::StatusCode;

tokio::task_local! {
    /// The egress to report progress to, during the request that completes an upload. Joining the parts of a
    /// large object takes minutes, and the spaces in the reply show that the store is working on it.
    pub(super) static WAITING_EGRESS: Option<SinkContext>;
}

async fn read_whole(body: HttpResponseBody) -> Result<Vec<u8>, HttpError> {
    let (mut parts, mut whole) = (body.bytes_stream(), Vec::new());
    while let Some(part) = std::future::poll_fn(|task| parts.as_mut().poll_next(task)).await {
        let part = part?;
        // Only spaces count as progress. An error that arrives whole does not, however often it is repeated.
        if part.trim_ascii().is_empty() {
            let _ = WAITING_EGRESS.try_with(|egress| egress.as_ref().map(SinkContext::note_progress));
        }
        whole.extend_from_slice(&part);
    }
    Ok(whole)
}

/// Returns the text of the first XML element with this name, if the element is complete.
pub(super) fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once(&format!("</{name}>"))?.0)
}

#[derive(Clone, Debug)]
pub(super) struct CheckingConnector {
    /// The bucket that the store must name when an upload begins, if the address is ambiguous.
    pub expected_bucket: Option<Arc<str>>,
}

impl HttpConnector for CheckingConnector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(CheckedClient { client, expected_bucket: self.expected_bucket.clone() }))
    }
}

#[derive(Clone, Copy)]
enum RequestKind {
    Begin,
    Put,
    Complete,
    List,
}

impl RequestKind {
    /// Returns `None` for a request whose reply is passed on unchecked, such as the read of an object.
    fn of(request: &HttpRequest) -> Option<Self> {
        let query = request.uri().query().unwrap_or_default();
        let has = |name| query.split('&').any(|pair| pair.split('=').next() == Some(name));
        match request.method().as_str() {
            "POST" if has("uploads") => Some(Self::Begin),
            "POST" if has("uploadId") => Some(Self::Complete),
            "GET" if has("list-type") => Some(Self::List),
            "PUT" => Some(Self::Put),
            _ => None,
        }
    }
}

#[derive(Debug)]
struct CheckedClient {
    client: HttpClient,
    expected_bucket: Option<Arc<str>>,
}

impl CheckedClient {
    /// Returns the status and the body that replace a successful reply with this `body`, or `None` to keep
    /// the reply.
    fn correct(&self, action: RequestKind, body: &str) -> Option<(StatusCode, String)> {
        let failure = |text: &str| Some((StatusCode::INTERNAL_SERVER_ERROR, text.into()));
        if body.contains("<Error>") || body.contains("<Error ") {
            return failure(body);
        }
        match action {
            RequestKind::Put => None,
            RequestKind::List if body.contains("<ListBucketResult") => None,
            RequestKind::Begin if element(body, "UploadId").is_some() => {
                let (expected, named) = (self.expected_bucket.as_deref()?, element(body, "Bucket")?);
                let problem = format!(
                    "the store takes this address for the bucket {named:?}; check `endpoint` and \
                     AWS_VIRTUAL_HOSTED_STYLE_REQUEST"
                );
                (named != expected).then_some((StatusCode::MISDIRECTED_REQUEST, problem))
            }
            RequestKind::Complete if element(body, "ETag").is_some() => {
                Some((StatusCode::OK, "<Result><ETag>complete</ETag></Result>".into()))
            }
            _ => failure("the reply had the status 200 and no result"),
        }
    }
}

impl HttpService for CheckedClient {
    fn call<'this: 'future, 'future>(
        &'this self,
        request: HttpRequest,
    ) -> Pin<Box<dyn Future<Output = Result<HttpResponse, HttpError>> + Send + 'future>> {
        Box::pin(async move {
            let action = RequestKind::of(&request);
            let reply = self.client.execute(request).await?;
            let Some(action) = action.filter(|_| reply.status().is_success()) else { return Ok(reply) };
            let (mut head, body) = reply.into_parts();
            let mut body = read_whole(body).await?;
            if let Some((status, text)) = self.correct(action, &String::from_utf8_lossy(&body)) {
                (head.status, body) = (status, text.into());
            }
            Ok(HttpResponse::from_parts(head, body.into()))
        })
    }
}
