//! The client's errors as the exceptions of `_errors.py`.

use maybed_client::{Error, ErrorCode, Result};
use pyo3::prelude::*;

use crate::imports;

pub trait OrRaise<T> {
    fn or_raise(self, py: Python<'_>) -> PyResult<T>;
}

impl<T> OrRaise<T> for Result<T> {
    fn or_raise(self, py: Python<'_>) -> PyResult<T> {
        self.map_err(|error| convert(py, &error).unwrap_or_else(|failure| failure))
    }
}

pub fn closed(py: Python<'_>, message: &str) -> PyErr {
    make(py, "ClosedError", message).map_or_else(|failure| failure, PyErr::from_value)
}

pub fn forked(py: Python<'_>) -> PyErr {
    closed(py, "the call began before a fork, and belongs to the parent")
}

fn convert(py: Python<'_>, error: &Error) -> PyResult<PyErr> {
    let exception = make(py, class_name(error), &error.to_string())?;
    exception.setattr("code", error.code().map(|code| format!("{code:?}")))?;
    if let Error::Partial { done, .. } = error {
        exception.setattr("done", done)?;
    }
    Ok(PyErr::from_value(exception))
}

fn make<'py>(py: Python<'py>, class_name: &str, message: &str) -> PyResult<Bound<'py, PyAny>> {
    imports::get().errors.bind(py).call_method1(class_name, (message,))
}

fn class_name(error: &Error) -> &'static str {
    match error {
        _ if error.is_outcome_unknown() => "OutcomeUnknownError",
        Error::Partial { cause, .. } => class_name(cause),
        Error::Setup(_) | Error::TooLarge { .. } => "ArgumentError",
        Error::Connect { .. } | Error::Disconnected(_) => "UnavailableError",
        Error::Timeout => "TimedOutError",
        _ => match error.code() {
            Some(ErrorCode::BadArguments | ErrorCode::TooLarge) => "ArgumentError",
            Some(ErrorCode::Unavailable | ErrorCode::Overloaded) => "UnavailableError",
            Some(ErrorCode::Unauthenticated | ErrorCode::Forbidden) => "AccessError",
            Some(ErrorCode::NoSuchFilter) => "NoSuchFilterError",
            Some(ErrorCode::Exists) => "FilterExistsError",
            Some(ErrorCode::Full) => "FilterFullError",
            _ => "Error",
        },
    }
}
