//! A client's first contact with the brokers, which finds a wrong address, login or topic at open.

use std::time::Duration;

use millpond_core::{Result, Stopwatch};
use rdkafka::ClientContext;
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::diagnostics::{ClientDiagnostics, ClientError, no_topic};
use crate::kafka::options::config;

const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// The first request has a short timeout, so that a refused login is noticed at once.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_millis(250);

/// Waits until the brokers answer and know `topic`. Returns the topic's number of partitions, or 0 if no
/// topic is given. `handle_events` must poll the client, so that the client's errors reach `diagnostics`.
pub(crate) fn wait_for_brokers<C: ClientContext>(
    diagnostics: &ClientDiagnostics,
    client: &Client<C>,
    topic: Option<&str>,
    timeout: Duration,
    handle_events: impl Fn(),
) -> Result<usize> {
    let fail = |problem: String| Err(config(diagnostics.describe(problem)));
    let start = Stopwatch::start();
    let mut request_timeout = FIRST_REQUEST_TIMEOUT;
    // The problem in the last answer of a broker. A later request that times out must not hide it.
    let mut topic_problem = None;
    let partitions = loop {
        let answer =
            client.fetch_metadata(topic, request_timeout.min(timeout.saturating_sub(start.elapsed())));
        handle_events();
        let last_error = diagnostics.last_error_with_code();
        if let Ok(metadata) = answer {
            let Some((name, found)) = topic.zip(metadata.topics().first()) else { break 0 };
            topic_problem = match found.error().map(Code::from) {
                None => break found.partitions().len(),
                // A topic that has just been created gives these two errors for a moment.
                Some(Code::UnknownTopicOrPartition) => Some(no_topic(name)),
                Some(code @ Code::LeaderNotAvailable) => Some(format!("the topic {name:?}: {code}")),
                Some(code) => return fail(format!("the topic {name:?}: {code}")),
            };
        } else if let Some(ClientError { code: Code::Authentication, reason }) = &last_error {
            let user = diagnostics.user.as_ref().map_or(String::new(), |user| format!(" of {user:?}"));
            let advice = "check sasl.username, sasl.password and sasl.mechanism";
            return fail(format!("the login{user} failed; {advice}: {reason}"));
        } else if let Some(ClientError { code: Code::SSL, reason }) = &last_error {
            return fail(format!("TLS failed: {reason}; check the properties security.protocol and ssl.*"));
        } else {
            request_timeout *= 2;
        }
        let has_time_for_a_request = start.elapsed() + 5 * RETRY_PAUSE < timeout;
        if !has_time_for_a_request {
            return fail(topic_problem.unwrap_or_else(|| no_answer(timeout, last_error)));
        }
        std::thread::sleep(RETRY_PAUSE);
    };
    diagnostics.clear_error();
    Ok(partitions)
}

fn no_answer(timeout: Duration, last_error: Option<ClientError>) -> String {
    let cause = last_error.map_or(String::new(), |error| format!(": {}", error.reason));
    let advice = "check `brokers`, `connect_timeout` and the property security.protocol";
    format!("no broker answered within {timeout:?}{cause}; {advice}")
}
