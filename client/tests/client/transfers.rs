//! Whole filters: algebra, exports, imports and local copies.

use std::io::{Read, Write};

use maybed_client::blocking::Client;
use maybed_client::{Error, ErrorCode};

use crate::served::{options, start};

#[test]
fn filters_are_compared_merged_and_shrunk() {
    let (server, _directory) = start();
    let client = Client::connect(server.address).unwrap();
    for (name, keys) in [("a", ["ant", "bee"]), ("b", ["bee", "cow"])] {
        client.create(name, &options("")).unwrap().add_many(keys).unwrap();
    }
    let found = client.filter("a").compare("b").unwrap();
    assert_eq!((found.size_a, found.union, found.intersection), (2.0, 3.0, 1.0));

    let both = client.filter("both");
    assert!(matches!(both.merge(["a", "prob=0.5"], None), Err(Error::Setup(_))));
    both.merge(["a", "b"], Some(0.01)).unwrap();
    let before = both.info().unwrap();
    both.shrink(None).unwrap();
    assert!(before.prob == 0.01 && both.info().unwrap().bytes <= before.bytes / 2);
    assert_eq!(both.check_many(["ant", "cow", "dog"]).unwrap(), [true, true, false]);
}

#[test]
fn an_import_counts_only_once_it_is_finished_at_its_announced_length() {
    let (server, _directory) = start();
    let client = Client::connect(server.address).unwrap();
    let original = client.create("original", &options("capacity=5000")).unwrap();
    original.add("ant").unwrap();
    let mut file = Vec::new();
    original.export().unwrap().read_to_end(&mut file).unwrap();

    let copy = client.filter("copy");
    let sent = |bytes: &[u8]| {
        let mut import = copy.import(file.len() as u64, false, &options("")).unwrap();
        import.write_all(bytes).unwrap();
        import
    };
    assert!(matches!(sent(&file[1..]).finish(), Err(Error::Transfer(_))));
    assert!(sent(&file).write(b"x").is_err());
    assert_eq!(copy.info().unwrap_err().code(), Some(ErrorCode::NoSuchFilter));
    sent(&file).finish().unwrap();
    assert_eq!(copy.check_many(["ant", "bee"]).unwrap(), [true, false]);
}

#[test]
fn a_local_copy_answers_as_the_server_did_and_knows_its_age() {
    let (server, _directory) = start();
    let client = Client::connect(server.address).unwrap();
    let keys: Vec<_> = (0..3000).map(|number| format!("key{number}")).collect();
    for kind in ["kind=bloom", "kind=cuckoo", "kind=counting", "window=1h"] {
        let words = format!("{kind} capacity=300 prob=0.1 sync=os");
        let filter = client.create(kind, &options(&words)).unwrap();
        filter.add_many(&keys[..1000]).unwrap();
        let before = std::time::Instant::now();
        let copy = filter.download(1 << 20).unwrap();
        let after = std::time::Instant::now();
        assert_eq!(copy.check_many(&keys), filter.check_many(&keys).unwrap(), "{kind}");
        assert!(copy.check("key0") && after.elapsed() <= copy.age());
        assert!(copy.age().as_secs() <= before.elapsed().as_secs() + 1);
        assert!(matches!(filter.download(100), Err(Error::Transfer(_))));
    }
    let loading = client.create("loading", &options("loading=1")).unwrap();
    assert!(loading.download(1 << 20).unwrap_err().to_string().contains("loading"));
}
