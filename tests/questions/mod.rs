//! The commands that ask many filters, on real filters.

mod community;
mod links;
mod messages;
mod single;

use serde_json::Value;

fn column<'a>(rows: &'a Value, name: &str) -> Vec<&'a str> {
    rows.as_array().unwrap().iter().map(|row| row[name].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_near(found: &Value, expected: f64, error: f64) {
    assert!((found.as_f64().unwrap() - expected).abs() <= error, "{found} is not {expected}");
}
