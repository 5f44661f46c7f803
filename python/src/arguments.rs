//! Python's arguments as the client's: keys, names, durations and options.

use std::time::Duration;

use maybed_client::{Error, Options};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyList, PyString};

use crate::errors::OrRaise;

/// The options of `create` that may be given as seconds or as a `timedelta`.
const DURATION_OPTIONS: [&str; 3] = ["ttl", "window", "mirror"];

/// The bytes of a `bytes`, or the UTF-8 of a `str`, in place.
#[inline(always)]
pub fn key<'a>(key: &'a Bound<'_, PyAny>) -> PyResult<&'a [u8]> {
    // The exact type is a comparison, where a subclass takes a call into Python.
    if let Ok(text) = key.cast_exact::<PyString>() {
        Ok(text.to_str()?.as_bytes())
    } else if let Ok(bytes) = key.cast::<PyBytes>() {
        Ok(bytes.as_bytes())
    } else if let Ok(text) = key.cast::<PyString>() {
        Ok(text.to_str()?.as_bytes())
    } else {
        Err(wrong_type("str or bytes", key))
    }
}

/// The keys of any iterable, kept alive while they are read.
pub struct Keys<'py>(Vec<Bound<'py, PyAny>>);

impl<'py> Keys<'py> {
    pub fn new(keys: &Bound<'py, PyAny>) -> PyResult<Self> {
        // A string is an iterable too, and adding its letters would leave the key itself out.
        if keys.is_instance_of::<PyString>() || keys.is_instance_of::<PyBytes>() {
            return Err(wrong_type("a list or another iterable of keys", keys));
        }
        match keys.cast_exact::<PyList>() {
            Ok(list) => Ok(Self(list.iter().collect())),
            Err(_) => keys.try_iter()?.collect::<PyResult<_>>().map(Self),
        }
    }

    pub fn bytes(&self) -> PyResult<Vec<&[u8]>> {
        let mut bytes = vec![&[][..]; self.0.len()];
        for (bytes, object) in bytes.iter_mut().zip(&self.0) {
            *bytes = key(object)?;
        }
        Ok(bytes)
    }
}

/// A filter's name. As in file names, bytes that are not UTF-8 stand as lone surrogates.
#[derive(Clone, Default)]
pub struct Name(pub Vec<u8>);

impl FromPyObject<'_, '_> for Name {
    type Error = PyErr;

    fn extract(name: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let name = name.cast::<PyString>().map_err(|_| wrong_type("a name as str", &name))?;
        Ok(Self(key(&name.call_method1("encode", ("utf-8", "surrogateescape"))?)?.to_vec()))
    }
}

impl<'py> IntoPyObject<'py> for Name {
    type Target = PyString;
    type Output = Bound<'py, PyString>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let bytes = PyBytes::new(py, &self.0);
        PyString::from_encoded_object(&bytes, Some(c"utf-8"), Some(c"surrogateescape"))
    }
}

/// A positive number of seconds, or a `timedelta`.
pub struct Seconds(pub Duration);

impl FromPyObject<'_, '_> for Seconds {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let seconds: f64 = match value.getattr("total_seconds") {
            Ok(total_seconds) => total_seconds.call0()?.extract()?,
            Err(_) if value.is_instance_of::<PyBool>() => {
                return Err(wrong_type("seconds", &value));
            }
            Err(_) => value.extract()?,
        };
        let duration = Duration::try_from_secs_f64(seconds).ok().filter(|it| !it.is_zero());
        let refusal = || Error::Setup(format!("a duration must be positive and finite: {seconds}"));
        duration.map(Self).ok_or_else(refusal).or_raise(value.py())
    }
}

/// Keyword arguments as the `name=value` words of `create`. `None` leaves an option out.
pub fn options(keywords: Option<&Bound<'_, PyDict>>) -> PyResult<Options> {
    let mut options = Options::default();
    for (name, value) in keywords.into_iter().flatten().filter(|(_, value)| !value.is_none()) {
        let name: &str = name.extract()?;
        let word = if DURATION_OPTIONS.contains(&name) && !value.is_instance_of::<PyString>() {
            format!("{name}={}ns", value.extract::<Seconds>()?.0.as_nanos())
        } else if let Ok(flag) = value.cast::<PyBool>() {
            format!("{name}={}", u8::from(flag.is_true()))
        } else {
            format!("{name}={}", value.str()?.to_str()?)
        };
        options.set(&word).map_err(Error::from).or_raise(value.py())?;
    }
    Ok(options)
}

#[cold]
fn wrong_type(expected: &str, value: &Bound<'_, PyAny>) -> PyErr {
    match value.get_type().getattr("__name__") {
        Ok(name) => PyTypeError::new_err(format!("expected {expected}, not {name}")),
        Err(error) => error,
    }
}
