//! bloomd's dialect of INI, in which a value ends only at a `;` after a space, and quotes and
//! backslashes mean nothing.

const SECTION: &str = "bloomd";

/// A line with a key.
pub struct Pair<'a> {
    pub line_number: usize,
    /// In lower case.
    pub key: String,
    pub value: &'a str,
    pub is_in_section: bool,
}

/// The file's pairs in order, or the number of a line that is neither a pair nor a section.
pub fn parse(text: &str) -> Result<Vec<Pair<'_>>, usize> {
    let (mut pairs, mut is_in_section) = (Vec::new(), false);
    // A carriage return alone ends a line too.
    for (line_number, line) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
        let line = before_comment(line, ';').trim();
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        if let Some(rest) = line.strip_prefix('[') {
            let (section, _) = rest.split_once(']').ok_or(line_number)?;
            is_in_section = section.trim().eq_ignore_ascii_case(SECTION);
        } else {
            let (key, value) = line.split_once(['=', ':']).ok_or(line_number)?;
            let (key, value) = (key.trim().to_ascii_lowercase(), value.trim());
            pairs.push(Pair { line_number, key, value, is_in_section });
        }
    }
    Ok(pairs)
}

/// The text before the first `marker` that follows a space.
pub fn before_comment(text: &str, marker: char) -> &str {
    let mut starts = text.match_indices(marker).map(|(start, _)| &text[..start]);
    starts.find(|before| before.ends_with(char::is_whitespace)).unwrap_or(text).trim_end()
}
