//! Splits SQL into tokens. It never fails: text that is not SQL gives tokens that match nothing.

/// How an engine's SQL differs from the other's, as far as tokens go.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Syntax {
    /// `$tag$ .. $tag$` is a string, and `$1` a parameter. Otherwise `?` is the parameter.
    pub dollars: bool,
    /// A backslash escapes in every string, and not only in `E'..'`.
    pub backslashes: bool,
    /// Names are quoted with backticks, and `".."` is a string.
    pub backticks: bool,
    /// `#` starts a comment, `--` needs a space after it, and `/*! .. */` is code. Otherwise
    /// comments nest.
    pub hash_comments: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Word,
    Quoted,
    Text,
    Number,
    Param,
    Symbol,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub start: usize,
}

impl<'a> Token<'a> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    /// Whether this is the keyword or symbol `word`.
    pub fn is(&self, word: &str) -> bool {
        self.text.len() == word.len() && self.text.eq_ignore_ascii_case(word)
    }

    pub fn is_any(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.is(word))
    }

    /// The name that this token spells, without its quotes.
    pub fn name(&self) -> Option<&'a str> {
        match self.kind {
            Kind::Word => Some(self.text),
            _ => self.unquoted(),
        }
    }

    fn unquoted(&self) -> Option<&'a str> {
        // MySQL reads "x" as a name under ANSI_QUOTES, which the text cannot show.
        let quote = self
            .text
            .chars()
            .next()
            .filter(|quote| matches!(quote, '"' | '`'))?;
        self.text[1..].strip_suffix(quote)
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name().is_some_and(|own| same_name(own, name))
    }

    /// Whether the two are the same token, ignoring case and the quotes of names.
    pub fn matches(&self, other: &Token) -> bool {
        match (self.kind, other.kind) {
            (Kind::Word | Kind::Quoted, Kind::Word | Kind::Quoted) => {
                other.name().is_some_and(|name| self.is_named(name))
            }
            _ => self.text == other.text,
        }
    }
}

fn same_name(a: &str, b: &str) -> bool {
    a.len() == b.len()
        && (a.eq_ignore_ascii_case(b) || !a.is_ascii() && a.to_lowercase() == b.to_lowercase())
}

pub(crate) struct Lexer<'a> {
    sql: &'a str,
    syntax: Syntax,
    /// Where the next token is looked for.
    pub at: usize,
    in_code_comment: bool,
}

impl Syntax {
    pub(crate) fn lex(self, sql: &str) -> Lexer<'_> {
        Lexer {
            sql,
            syntax: self,
            at: 0,
            in_code_comment: false,
        }
    }

    pub(crate) fn tokens(self, sql: &str) -> Vec<Token<'_>> {
        self.lex(sql).collect()
    }
}

fn in_word(byte: u8) -> bool {
    matches!(byte, b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'$' | 0x80..)
}

impl Lexer<'_> {
    fn byte(&self, ahead: usize) -> u8 {
        let bytes = self.sql.as_bytes();
        if self.at + ahead < bytes.len() {
            bytes[self.at + ahead]
        } else {
            0
        }
    }

    fn skip_while(&mut self, test: impl Fn(u8) -> bool) {
        let bytes = self.sql.as_bytes();
        while self.at < bytes.len() && test(bytes[self.at]) {
            self.at += 1;
        }
    }

    fn skip_blanks(&mut self) {
        let hash = self.syntax.hash_comments;
        loop {
            match (self.byte(0), self.byte(1)) {
                (b' ' | b'\t'..=b'\r', _) => self.at += 1,
                (b'-', b'-') if !hash || self.byte(2) <= b' ' => self.skip_line(),
                (b'#', _) if hash => self.skip_line(),
                (b'/', b'*') if hash && self.opens_code_comment() => {
                    self.skip_while(|byte| byte != b'!');
                    self.at += 1;
                    self.skip_while(|byte| byte.is_ascii_digit());
                    self.in_code_comment = true;
                }
                (b'/', b'*') => self.skip_comment(),
                (b'*', b'/') if self.in_code_comment => {
                    self.at += 2;
                    self.in_code_comment = false;
                }
                _ => return,
            }
        }
    }

    /// `/*M!` is MariaDB's spelling. No server has the version that its dumps start with.
    fn opens_code_comment(&self) -> bool {
        let rest = &self.sql[self.at..];
        rest.starts_with("/*!") || (rest.starts_with("/*M!") && !rest.starts_with("/*M!999999"))
    }

    fn skip_line(&mut self) {
        let hash = self.syntax.hash_comments;
        self.skip_while(|byte| byte != b'\n' && (hash || byte != b'\r'));
    }

    fn skip_comment(&mut self) {
        let mut depth = 0;
        while self.at < self.sql.len() {
            match (self.byte(0), self.byte(1)) {
                (b'/', b'*') if depth == 0 || !self.syntax.hash_comments => depth += 1,
                (b'*', b'/') => depth -= 1,
                _ => {
                    self.at += 1;
                    continue;
                }
            }
            self.at += 2;
            if depth == 0 {
                return;
            }
        }
    }

    fn skip_quoted(&mut self, backslashes: bool) {
        let bytes = self.sql.as_bytes();
        let quote = self.byte(0);
        self.at += 1;
        while self.at < bytes.len() {
            let byte = bytes[self.at];
            self.at += 1;
            if byte == quote && self.byte(0) != quote {
                return;
            }
            if byte == quote || byte == b'\\' && backslashes {
                self.at += 1;
            }
        }
        self.at = bytes.len();
    }

    fn dollar(&mut self) -> Kind {
        let start = self.at;
        self.at += 1;
        if self.byte(0).is_ascii_digit() {
            self.skip_while(|byte| byte.is_ascii_digit());
            return Kind::Param;
        }
        self.skip_while(|byte| in_word(byte) && byte != b'$');
        if self.byte(0) != b'$' {
            self.at = start + 1;
            return Kind::Symbol;
        }
        let (tag, rest) = self.sql[start..].split_at(self.at + 1 - start);
        self.at = rest
            .find(tag)
            .map_or(self.sql.len(), |inside| start + inside + 2 * tag.len());
        Kind::Text
    }

    fn scan(&mut self) -> Kind {
        let Syntax {
            dollars,
            backslashes,
            backticks,
            ..
        } = self.syntax;
        let (kind, escapes) = match self.byte(0) {
            b'\'' => (Kind::Text, backslashes),
            b'"' if backticks => (Kind::Text, backslashes),
            b'"' => (Kind::Quoted, false),
            b'`' if backticks => (Kind::Quoted, false),
            b'e' | b'E' if !backslashes && self.byte(1) == b'\'' => {
                self.at += 1;
                (Kind::Text, true)
            }
            b'$' if dollars => return self.dollar(),
            first if in_word(first) => {
                let start = self.at;
                self.skip_while(in_word);
                // A MySQL name may start with a digit.
                let number =
                    first.is_ascii_digit() && self.sql[start..self.at].parse::<f64>().is_ok();
                return if number { Kind::Number } else { Kind::Word };
            }
            other => {
                self.at += 1;
                return if other == b'?' && !dollars {
                    Kind::Param
                } else {
                    Kind::Symbol
                };
            }
        };
        self.skip_quoted(escapes);
        kind
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        self.skip_blanks();
        let start = self.at;
        if start >= self.sql.len() {
            return None;
        }
        let kind = self.scan();
        Some(Token {
            kind,
            text: &self.sql[start..self.at],
            start,
        })
    }
}
