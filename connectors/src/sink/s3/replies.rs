//! Reads the store's replies before the client does.
//!
//! S3 may send the status 200 at once, keep the connection alive with spaces, and only then say
//! whether the request worked. The client takes some such failures for successes, and a success for
//! a failure if the object's key holds the name of an error. So here a 200 that does not hold its
//! result becomes a 500, and a completion's result is cut down to the one element that is needed.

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
    /// Within the request that completes an upload, the egress that hears of each part of the reply.
    /// Joining a large object takes minutes, and the spaces show that the store is at work on it.
    pub(super) static KEPT_WAITING: Option<SinkContext>;
}

async fn read_whole(body: HttpResponseBody) -> Result<Vec<u8>, HttpError> {
    let (mut parts, mut whole) = (body.bytes_stream(), Vec::new());
    while let Some(part) = std::future::poll_fn(|task| parts.as_mut().poll_next(task)).await {
        let part = part?;
        // An error that came whole is no progress, however often it is repeated.
        if part.trim_ascii().is_empty() {
            let _ = KEPT_WAITING.try_with(|egress| egress.as_ref().map(SinkContext::note_progress));
        }
        whole.extend_from_slice(&part);
    }
    Ok(whole)
}

/// The text of the first element of this name, if it is whole.
pub(super) fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once(&format!("</{name}>"))?.0)
}

#[derive(Clone, Debug)]
pub(super) struct Connector {
    /// The bucket that the store must name when an upload begins, if that is in doubt.
    pub expected_bucket: Option<Arc<str>>,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(Checked { client, expected_bucket: self.expected_bucket.clone() }))
    }
}

#[derive(Clone, Copy)]
enum Action {
    Begin,
    Put,
    Complete,
    List,
}

impl Action {
    /// None for a request whose reply passes unread, such as an object's own bytes.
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
struct Checked {
    client: HttpClient,
    expected_bucket: Option<Arc<str>>,
}

impl Checked {
    /// The status and body to put in place of a success with this `body`, if it cannot stand.
    fn correct(&self, action: Action, body: &str) -> Option<(StatusCode, String)> {
        let failure = |text: &str| Some((StatusCode::INTERNAL_SERVER_ERROR, text.into()));
        if body.contains("<Error>") || body.contains("<Error ") {
            return failure(body);
        }
        match action {
            Action::Put => None,
            Action::List if body.contains("<ListBucketResult") => None,
            Action::Begin if element(body, "UploadId").is_some() => {
                let (expected, named) = (self.expected_bucket.as_deref()?, element(body, "Bucket")?);
                let problem = format!(
                    "the store takes this address for the bucket {named:?}; check `endpoint` and \
                     AWS_VIRTUAL_HOSTED_STYLE_REQUEST"
                );
                (named != expected).then_some((StatusCode::MISDIRECTED_REQUEST, problem))
            }
            Action::Complete if element(body, "ETag").is_some() => {
                Some((StatusCode::OK, "<Result><ETag>complete</ETag></Result>".into()))
            }
            _ => failure("the reply had the status 200 and no result"),
        }
    }
}

impl HttpService for Checked {
    fn call<'this: 'future, 'future>(
        &'this self,
        request: HttpRequest,
    ) -> Pin<Box<dyn Future<Output = Result<HttpResponse, HttpError>> + Send + 'future>> {
        Box::pin(async move {
            let action = Action::of(&request);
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
