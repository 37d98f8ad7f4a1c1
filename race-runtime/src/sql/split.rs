//! Splitting a script into statements.

use super::lexer::Token;

/// The statements of a script. A routine's `BEGIN .. END` body stays whole.
pub(crate) fn statements<'t, 'a>(tokens: &'t [Token<'a>]) -> Vec<&'t [Token<'a>]> {
    let mut all = Vec::new();
    let mut start = 0;
    let mut nesting = Nesting::default();
    for (at, token) in tokens.iter().enumerate() {
        if token.text == ";" && nesting.is_outermost() {
            all.push(&tokens[start..at]);
            start = at + 1;
            nesting = Nesting::default();
        } else if at > start && tokens[start].is("CREATE") {
            nesting.follow(&tokens[at - 1], token, tokens.get(at + 1));
        }
    }
    all.push(&tokens[start..]);
    all.retain(|statement| !statement.is_empty());
    all
}

/// What is open at some point of a CREATE statement. Bad SQL can make the counts negative.
#[derive(Default)]
struct Nesting {
    brackets: i32,
    blocks: i32,
    is_routine: bool,
}

impl Nesting {
    fn is_outermost(&self) -> bool {
        self.brackets <= 0 && self.blocks <= 0
    }

    fn follow(&mut self, previous: &Token, token: &Token, next: Option<&Token>) {
        match token.text {
            "(" => self.brackets += 1,
            ")" => self.brackets -= 1,
            _ => {}
        }
        // BEGIN and END are also good names for columns.
        if self.brackets != 0 || !token.is("CASE") && previous.is_any(&[".", ",", "SELECT"]) {
            return;
        }
        self.is_routine |= token.is_any(&["FUNCTION", "PROCEDURE", "TRIGGER", "EVENT"]);
        if !self.is_routine {
            return;
        }
        let ends_other =
            || next.is_some_and(|next| next.is_any(&["IF", "LOOP", "WHILE", "REPEAT"]));
        if token.is("BEGIN") || token.is("CASE") && !previous.is("END") {
            self.blocks += 1;
        } else if token.is("END") && !ends_other() {
            self.blocks -= 1;
        }
    }
}
