//! The settings of Kafka and S3. Nothing here opens a connection.

use millpond::Config;

fn refusal(yaml: &str) -> String {
    Config::from_yaml(yaml).unwrap_err().to_string()
}

#[cfg(feature = "kafka")]
#[test]
fn kafka_settings_that_cannot_work_are_refused_by_name() {
    let sink = |keys| format!("egress: [{{type: kafka, brokers: '127.0.0.1:1', {keys}}}]");
    let source = |keys| {
        let input = format!("{{type: kafka, brokers: '127.0.0.1:1', group: g, {keys}}}");
        format!("streams: [{{input: {input}, output: {{type: drop}}}}]")
    };
    for (yaml, words) in [
        (sink("topic: 'a b'"), "may hold only"),
        (sink("topic: '{kind}', format: arrow"), "only {table}"),
        (sink("topic: t, properties: {request.required.acks: 0}"), "acks cannot be 0"),
        (sink("topic: t, properties: {delivery.report.only.error: true}"), "cannot be set"),
        (sink("topic: t, properties: {sasl.pasword: hunter2}"), "sasl.pasword"),
        (sink("topic: t, properties: {linger.ms: soon}"), "linger.ms"),
        (sink("topic: t").replace(":1", ":port"), "host:port"),
        (sink("topic: t").replace("127", "me:hunter2@127"), "cannot hold a login"),
        (source("topics: t, properties: {enable.auto.offset.store: true}"), "cannot be set"),
        (source("topics: t, columns: [ofset]"), "did you mean `offset`"),
        (source("topics: [t, t]"), "only once"),
    ] {
        let refusal = refusal(&yaml);
        assert!(refusal.contains(words) && !refusal.contains("hunter2"), "{refusal}");
    }
}

#[cfg(feature = "kafka")]
#[test]
fn properties_are_set_by_their_dotted_names_and_secret_ones_are_never_printed() {
    let egress = millpond::Egress::kafka("127.0.0.1:1", "sim-{table}").set("properties.linger.ms", 20);
    let mut builder = millpond::Builder::new();
    let config = builder.add_egress(egress.clone()).build().unwrap();
    assert!(config.to_string().contains("linger.ms: 20"));
    assert_eq!(Config::from_yaml(&config.to_string()).unwrap(), config);
    for name in ["sasl.password", "ssl.key.pem", "ssl.key.password", "sasl.oauthbearer.config"] {
        let egress = egress.clone().set(&format!("properties.{name}"), "hunter2");
        let config = millpond::Builder::new().add_egress(egress).build().unwrap();
        assert!(!format!("{config} {config:?}").contains("hunter2"), "{name}");
    }
}

#[test]
fn s3_paths_that_cannot_work_are_refused_by_name() {
    for (keys, words) in [
        ("path: 's3://lake/one.jsonl'", "must end in /"),
        ("path: 's3:///x/'", "bucket's name"),
        ("path: 's3://lake-{table}/'", "one bucket"),
        ("path: 's3://lake/a//b/'", "empty"),
        ("path: 's3://me:hunter2@lake/'", "cannot hold a login"),
        ("path: 's3://lake/', secret_access_key: hunter2", "both access_key_id"),
        ("path: lake/, endpoint: 'http://127.0.0.1:1'", "starts with s3://"),
        #[cfg(feature = "s3")]
        ("path: 's3://lake/', endpoint: '127.0.0.1:1'", "is not a URL"),
        #[cfg(not(feature = "s3"))]
        ("path: 's3://lake/'", "--features s3"),
    ] {
        let refusal = refusal(&format!("egress: [{{type: jsonl, {keys}}}]"));
        assert!(refusal.contains(words) && !refusal.contains("hunter2"), "{refusal}");
    }
}

#[cfg(not(feature = "kafka"))]
#[test]
fn a_build_without_kafka_says_how_to_get_it() {
    assert!(
        refusal("egress: [{type: kafka, brokers: '127.0.0.1:1', topic: t}]").contains("--features kafka")
    );
}
