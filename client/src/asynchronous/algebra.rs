//! Merging, shrinking and comparing on the server. Large filters may need a longer timeout.

use crate::fields::reply_field;
use crate::{Comparison, Error, Filter, Options, Result};

impl Filter {
    /// Makes this filter the union of itself, if it exists, and the filters named in `sources`.
    /// The result has `prob` if that is given.
    pub async fn merge(
        &self,
        sources: impl IntoIterator<Item: AsRef<[u8]>>,
        prob: Option<f64>,
    ) -> Result<()> {
        let sources: Vec<_> = sources.into_iter().collect();
        let mut words = vec![b"merge", self.name()];
        words.extend(sources.iter().map(AsRef::as_ref));
        let last = sources.last().and_then(|name| name.as_ref().get(..5));
        if prob.is_none() && last.is_some_and(|start| start.eq_ignore_ascii_case(b"prob=")) {
            return Err(Error::Setup("the last source's name would be read as the prob".into()));
        }
        self.client().change_with_options(&words, &Options { prob, ..Options::default() }).await
    }

    /// Folds a Bloom filter in half for as long as its rate stays within its prob, or within
    /// `prob`, which it then keeps.
    pub async fn shrink(&self, prob: Option<f64>) -> Result<()> {
        let options = Options { prob, ..Options::default() };
        self.client().change_with_options(&[b"shrink", self.name()], &options).await
    }

    /// Estimates the overlap with another Bloom filter of the same settings. Neither may have grown.
    pub async fn compare(&self, other: impl AsRef<[u8]>) -> Result<Comparison> {
        let reply = self.client().query([b"compare", self.name(), other.as_ref()]).await?;
        Ok(Comparison {
            size_a: reply_field(&reply, "size_a")?,
            size_b: reply_field(&reply, "size_b")?,
            union: reply_field(&reply, "union")?,
            intersection: reply_field(&reply, "intersection")?,
            jaccard: reply_field(&reply, "jaccard")?,
        })
    }
}
