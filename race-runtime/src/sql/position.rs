//! Finds a place in an edited text again in its original, for an error's position.

/// Texts that differ over more pairs of pieces than this are not compared.
const MAX_PAIRS: usize = 4 << 20;

/// A word or a symbol, in lower case, with the number of characters before it.
struct Piece {
    text: String,
    start: usize,
}

/// Strings are split too, since a position may be in a function's body.
fn pieces(text: &str) -> Vec<Piece> {
    let mut pieces: Vec<Piece> = Vec::new();
    let mut is_in_word = false;
    for (start, c) in text.chars().enumerate() {
        let is_letter = c.is_alphanumeric() || c == '_';
        let c = c.to_ascii_lowercase();
        match pieces.last_mut() {
            Some(word) if is_in_word && is_letter => word.text.push(c),
            _ if c.is_whitespace() => {}
            _ => pieces.push(Piece {
                text: c.into(),
                start,
            }),
        }
        is_in_word = is_letter;
    }
    pieces
}

/// Positions count characters from 1. One in what an edit has added goes to what that replaced.
pub(crate) fn original_position(original: &str, edited: &str, position: usize) -> usize {
    let old = pieces(original);
    let new = pieces(edited);
    let end = original.chars().count() + 1;
    let Some(wanted) = new.iter().rposition(|piece| piece.start < position) else {
        return position;
    };
    if position > edited.chars().count() {
        return end;
    }
    let Some(pairs) = common(&old, &new) else {
        return position;
    };
    let next = match pairs.iter().rfind(|(_, in_new)| *in_new <= wanted) {
        Some(&(in_old, in_new)) if in_new == wanted => {
            return old[in_old].start + position - new[wanted].start;
        }
        Some((in_old, _)) => in_old + 1,
        None => 0,
    };
    old.get(next).map_or(end, |piece| piece.start + 1)
}

/// The indices of the longest series of pieces that both have, in order.
fn common(old: &[Piece], new: &[Piece]) -> Option<Vec<(usize, usize)>> {
    let width = new.len() + 1;
    let size = width.checked_mul(old.len() + 1)?;
    if size > MAX_PAIRS {
        return None;
    }
    // The length of that series for the first `i` of the old and the first `j` of the new.
    let mut longest = vec![0u16; size];
    for i in 1..=old.len() {
        for j in 1..=new.len() {
            longest[i * width + j] = if old[i - 1].text == new[j - 1].text {
                longest[(i - 1) * width + j - 1] + 1
            } else {
                longest[(i - 1) * width + j].max(longest[i * width + j - 1])
            };
        }
    }
    let mut pairs = Vec::new();
    let mut i = old.len();
    let mut j = new.len();
    while i > 0 && j > 0 {
        if old[i - 1].text == new[j - 1].text {
            i -= 1;
            j -= 1;
            pairs.push((i, j));
        } else if longest[i * width + j - 1] == longest[i * width + j] {
            j -= 1;
        } else {
            i -= 1;
        }
    }
    pairs.reverse();
    Some(pairs)
}

#[cfg(test)]
mod tests {
    use super::original_position;

    #[test]
    fn a_position_goes_back_to_the_same_word() {
        // Each text has a `^` before the position.
        for (original, edited) in [
            ("SELECT now(), ^oops", "SELECT  c.now (), ^oops"),
            ("SELECT 'é', ^oops, now()", "SELECT 'é', ^oops,  c.now ()"),
            ("SELECT LOCALTIME^)", "SELECT  c.localtime() ^)"),
            ("SELECT 1 + ^a.now()", "SELECT 1 +  ^c.now ()"),
            ("DO $$ now(); o^ops $$", "DO  $$  c.now (); o^ops $$ "),
            ("SELECT now() + ^", "SELECT  c.now () + ^"),
            ("^oops", "/* tag */ ^oops"),
        ] {
            let position = |text: &str| text.chars().position(|c| c == '^').unwrap() + 1;
            let plain = |text: &str| text.replace('^', "");
            let found = original_position(&plain(original), &plain(edited), position(edited));
            assert_eq!(found, position(original), "{original}");
        }
    }
}
