#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    maybed_cluster::take_from_peer(data);
});
