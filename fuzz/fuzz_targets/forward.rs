#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    maybed_fuzz::check_forwarded(data);
});
