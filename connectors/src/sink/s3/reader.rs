//! Lists and reads the objects below a prefix.

use std::ops::Range;
use std::time::Duration;

use millpond_core::Result;
use object_store::ObjectStoreExt;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;

use super::bucket::{Bucket, parse_key};
use super::contents::{Contents, Level, Object};

pub(super) struct Reader {
    pub bucket: Bucket,
    /// Empty, or ends in `/`.
    pub prefix: String,
    /// How long each request is tried.
    pub timeout: Duration,
}

impl Reader {
    /// The pages of a listing, each fetched when it is asked for. They end after an error.
    fn pages(&self, folder: &str, is_one_level: bool) -> impl Iterator<Item = Result<Level>> + use<'_> {
        let prefix = format!("{}{folder}", self.prefix);
        let delimiter = is_one_level.then(|| "/".into());
        let mut next = Some(PaginatedListOptions { delimiter, ..Default::default() });
        std::iter::from_fn(move || {
            let options = next.take()?;
            let page = self.bucket.call_until(self.timeout, |s3| {
                let (prefix, options) = (prefix.clone(), options.clone());
                async move { s3.list_paginated(Some(&prefix), options).await }
            });
            let page = match page {
                Ok(page) => page,
                Err(failure) => return Some(Err(self.bucket.error("list", &prefix, &failure))),
            };
            let token = page.page_token.filter(|token| !token.is_empty());
            next = token.map(|token| PaginatedListOptions { page_token: Some(token), ..options });
            let relative = |key: &Path| key.as_ref().strip_prefix(&self.prefix).map(String::from);
            let folders = page.result.common_prefixes.iter().filter_map(relative).map(|path| path + "/");
            let objects = page.result.objects.iter().filter(|object| object.size > 0);
            let objects =
                objects.filter_map(|each| Some(Object { path: relative(&each.location)?, size: each.size }));
            Some(Ok(Level { folders: folders.collect(), objects: objects.collect() }))
        })
    }
}

impl Contents for Reader {
    fn level(&self, folder: &str) -> Result<Level> {
        let mut level = Level::default();
        for page in self.pages(folder, true) {
            let page = page?;
            level.folders.extend(page.folders);
            level.objects.extend(page.objects);
        }
        level.folders.sort();
        level.objects.sort();
        Ok(level)
    }

    fn objects(&self, folder: &str) -> Box<dyn Iterator<Item = Result<Object>> + '_> {
        Box::new(self.pages(folder, false).flat_map(|page| match page {
            Ok(page) => page.objects.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        }))
    }

    fn read(&self, path: &str, range: Range<u64>) -> Result<Vec<u8>> {
        if range.is_empty() {
            return Ok(Vec::new());
        }
        let key = parse_key(&self.prefix, path)?;
        let bytes = self.bucket.call_until(self.timeout, |s3| {
            let (key, range) = (key.clone(), range.clone());
            async move { s3.get_range(&key, range).await }
        });
        bytes.map(Vec::from).map_err(|failure| self.bucket.error("read", key.as_ref(), &failure))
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

    /// Reads `s3://lake/root/` from a store that gives these replies in turn, and tells what it was asked.
    fn store(replies: Vec<(&'static str, String)>) -> (Box<dyn Contents>, Receiver<String>) {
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

    fn object(path: &str, size: u64) -> Object {
        Object { path: path.into(), size }
    }

    #[test]
    fn a_level_joins_its_pages_and_leaves_out_the_markers_of_folders() {
        let folder = "<CommonPrefixes><Prefix>root/a/x=%2F/</Prefix></CommonPrefixes>";
        let (contents, requests) =
            store(vec![page(&[("root/a/", 0), ("root/a/1", 7)], GO_ON), page(&[("root/a/2", 8)], folder)]);
        let objects = vec![object("a/1", 7), object("a/2", 8)];
        assert_eq!(contents.level("a/").unwrap(), Level { folders: vec!["a/x=%2F/".into()], objects });
        let second = requests.iter().nth(1).unwrap();
        assert!(second.contains("continuation-token=second&delimiter=%2F&list-type=2&prefix=root%2Fa%2F"));
    }

    #[test]
    fn objects_are_fetched_only_as_far_as_they_are_taken_and_end_after_an_error() {
        let denied = ("403 Forbidden", "<Error><Code>AccessDenied</Code></Error>".into());
        let (contents, requests) = store(vec![page(&[("root/a/1", 7)], GO_ON), denied]);
        let mut objects = contents.objects("");
        assert_eq!(objects.next().unwrap().unwrap(), object("a/1", 7));
        assert_eq!(requests.try_iter().count(), 1);
        let error = objects.next().unwrap().unwrap_err();
        assert!(error.kind() != ErrorKind::Transient && error.message().contains("AccessDenied"), "{error}");
        assert!(objects.next().is_none());
    }

    #[test]
    fn a_200_with_an_error_or_nothing_in_it_is_no_empty_folder() {
        let failed = ("200 OK", "<Error><Code>InternalError</Code></Error>".into());
        let (contents, _) = store(vec![failed, ("200 OK", " \n".into()), page(&[("root/1", 7)], "")]);
        assert_eq!(contents.level("").unwrap().objects, [object("1", 7)]);
    }

    #[test]
    fn a_range_is_read_as_it_is_and_a_store_that_is_gone_is_given_up() {
        let (contents, requests) =
            store(vec![("206 Partial\r\nContent-Range: bytes 2-8/20", "<Error>".into())]);
        assert_eq!(contents.read("a/1", 2..9).unwrap(), b"<Error>");
        let request = requests.recv().unwrap();
        assert!(request.starts_with("GET /lake/root/a/1 ") && request.contains("bytes=2-8"), "{request}");
        assert_eq!(contents.read("a/1", 2..9).unwrap_err().kind(), ErrorKind::Transient);
    }
}
