//! Several values as one text, for the server to store or another process to read.

pub(crate) fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(",")
}

/// The numbers in a text such as `{1,2}`.
pub(crate) fn numbers(text: &str) -> impl Iterator<Item = u64> {
    text.split(|c: char| !c.is_ascii_digit())
        .filter_map(|number| number.parse().ok())
}

/// Joins texts so that [`unpack`] can part them, whatever they hold.
pub(crate) fn pack<T: AsRef<str>>(fields: impl IntoIterator<Item = T>) -> String {
    fields
        .into_iter()
        .map(|field| format!("{}:{}", field.as_ref().len(), field.as_ref()))
        .collect()
}

pub(crate) fn unpack(mut packed: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let colon = packed.bytes().position(|byte| byte == b':')?;
        let (field, rest) = packed[colon + 1..].split_at_checked(packed[..colon].parse().ok()?)?;
        packed = rest;
        Some(field)
    })
}
