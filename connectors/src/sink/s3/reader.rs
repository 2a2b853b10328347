//! Lists and reads the objects below a prefix.

use std::time::Duration;

use millpond_core::Result;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{GetOptions, GetRange, ObjectStore};

use super::bucket::{Bucket, parse_key};
use crate::sink::store::StoreReader;

pub(super) struct BucketReader {
    pub bucket: Bucket,
    /// The prefix is empty or ends in `/`.
    pub prefix: String,
    /// How long each request is retried.
    pub timeout: Duration,
}

impl StoreReader for BucketReader {
    fn list(&self, folder: &str) -> Result<Vec<String>> {
        let (prefix, mut names) = (format!("{}{folder}", self.prefix), Vec::new());
        let mut next = Some(PaginatedListOptions { delimiter: Some("/".into()), ..Default::default() });
        while let Some(options) = next {
            let page = self.bucket.call_until(self.timeout, |s3| {
                let (prefix, options) = (prefix.clone(), options.clone());
                async move { s3.list_paginated(Some(&prefix), options).await }
            });
            let page = page.map_err(|failure| self.bucket.error("list", &prefix, &failure))?;
            let token = page.page_token.filter(|token| !token.is_empty());
            next = token.map(|token| PaginatedListOptions { page_token: Some(token), ..options });
            let name = |key: &Path| key.as_ref().strip_prefix(&prefix).map(String::from);
            names.extend(page.result.common_prefixes.iter().filter_map(name).map(|name| name + "/"));
            // Some tools mark a folder with an empty object.
            let objects = page.result.objects.iter().filter(|object| object.size > 0);
            names.extend(objects.filter_map(|object| name(&object.location)));
        }
        Ok(names)
    }

    fn tail(&self, path: &str, bytes: u64) -> Result<Vec<u8>> {
        let key = parse_key(&self.prefix, path)?;
        let tail = self.bucket.call_until(self.timeout, |s3| {
            let (key, range) = (key.clone(), Some(GetRange::Suffix(bytes)));
            async move { s3.get_opts(&key, GetOptions { range, ..Default::default() }).await?.bytes().await }
        });
        tail.map(Vec::from).map_err(|failure| self.bucket.error("read", key.as_ref(), &failure))
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;
    use std::sync::mpsc::{Receiver, channel};

    use millpond_core::{ErrorKind, Logger};

    use super::*;
    use crate::sink::S3Options;

    /// Returns a reader of `s3://lake/root/` on a mock store that gives these replies in turn, and the
    /// requests that the mock receives.
    fn store(replies: Vec<(&'static str, String)>) -> (Box<dyn StoreReader>, Receiver<String>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let options = S3Options {
            endpoint: Some(format!("http://{}", listener.local_addr().unwrap())),
            access_key_id: Some("key".into()),
            secret_access_key: Some("secret".into()),
            connect_timeout: Some(Duration::from_secs(2)),
            ..S3Options::default()
        };
        let (asked, requests) = channel();
        std::thread::spawn(move || {
            for (head, body) in replies {
                let (mut socket, _) = listener.accept().unwrap();
                let lines = BufReader::new(&socket).lines().map(Result::unwrap);
                let _ = asked.send(lines.take_while(|line| !line.is_empty()).collect::<String>());
                let length = body.len();
                write!(
                    socket,
                    "HTTP/1.1 {head}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}"
                )
                .unwrap();
            }
        });
        (options.contents("s3://lake/root/", &Logger::new(|_, _| {})).unwrap(), requests)
    }

    fn page(objects: &[(&str, u64)], more: &str) -> (&'static str, String) {
        let time = "<LastModified>2026-01-01T00:00:00Z</LastModified>";
        let entry = |(key, size): &(&str, u64)| {
            format!("<Contents><Key>{key}</Key><Size>{size}</Size>{time}</Contents>")
        };
        let entries: String = objects.iter().map(entry).collect();
        ("200 OK", format!("<ListBucketResult>{entries}{more}</ListBucketResult>"))
    }

    const GO_ON: &str = "<NextContinuationToken>second</NextContinuationToken>";

    #[test]
    fn a_listing_joins_its_pages_and_leaves_out_the_markers_of_folders() {
        let folder = "<CommonPrefixes><Prefix>root/a/x=%2F/</Prefix></CommonPrefixes>";
        let (contents, requests) =
            store(vec![page(&[("root/a/", 0), ("root/a/1", 7)], GO_ON), page(&[("root/a/2", 8)], folder)]);
        assert_eq!(contents.list("a/").unwrap(), ["1", "x=%2F/", "2"]);
        let second = requests.iter().nth(1).unwrap();
        assert!(second.contains("continuation-token=second&delimiter=%2F&list-type=2&prefix=root%2Fa%2F"));
    }

    #[test]
    fn a_listing_that_is_denied_is_an_error_that_will_not_pass() {
        let denied = ("403 Forbidden", "<Error><Code>AccessDenied</Code></Error>".into());
        let (contents, _) = store(vec![page(&[("root/1", 7)], GO_ON), denied]);
        let error = contents.list("").unwrap_err();
        assert!(error.kind() != ErrorKind::Transient && error.message().contains("AccessDenied"), "{error}");
    }

    #[test]
    fn a_200_with_an_error_or_nothing_in_it_is_no_empty_folder() {
        let failed = ("200 OK", "<Error><Code>InternalError</Code></Error>".into());
        let (contents, _) = store(vec![failed, ("200 OK", " \n".into()), page(&[("root/1", 7)], "")]);
        assert_eq!(contents.list("").unwrap(), ["1"]);
    }

    #[test]
    fn a_tail_is_read_as_it_is_and_a_store_that_is_gone_is_given_up() {
        let (contents, requests) =
            store(vec![("206 Partial\r\nContent-Range: bytes 13-19/20", "<Error>".into())]);
        assert_eq!(contents.tail("a/1", 7).unwrap(), b"<Error>");
        let request = requests.recv().unwrap();
        assert!(request.starts_with("GET /lake/root/a/1 ") && request.contains("bytes=-7"), "{request}");
        assert_eq!(contents.tail("a/1", 7).unwrap_err().kind(), ErrorKind::Transient);
    }
}
