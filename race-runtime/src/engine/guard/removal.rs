//! What one run does about one guard.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::level::{Choice, DefaultLevel, Resets};
use super::protection::Protection;
use super::rules::{self, Cut};
use super::{Guard, SchemaChange};
use crate::engine::{Link, Profile, Request, Role};
use crate::error::{Error, Result};
use crate::sql::{self, Fit, Kind, Sender, Site, Statement, Syntax, Token, Usage};

/// Takes a guard out at its site, and notes whether the run got there. With no site, it notes every
/// site instead.
pub(crate) struct Removal {
    guard: Guard,
    syntax: Syntax,
    protection: Arc<Protection>,
    change: Arc<SchemaChange>,
    usage: Usage,
    /// By connection, those whose default level is the guard.
    sessions: BTreeMap<u64, Session>,
    replaced: Option<Replaced>,
}

struct Session {
    choice: Choice,
    /// Whom its default level is set for: it is lowered for the application only.
    set_for: Sender,
}

/// A statement that a replacement has changed.
struct Replaced {
    with_guard: String,
    without_guard: String,
    given_types: Arc<[u32]>,
}

impl Removal {
    /// If the guard has a site, this may change the database that `link` is in.
    pub fn new(link: &mut Link, guard: &Guard) -> Result<Self> {
        Self::with_change(link, guard, None)
    }

    /// For a database that was built without the guard.
    pub fn already_made(link: &mut Link, guard: &Guard) -> Result<Self> {
        Self::with_change(link, guard, guard.change.get().cloned())
    }

    fn with_change(
        link: &mut Link,
        guard: &Guard,
        made: Option<Arc<SchemaChange>>,
    ) -> Result<Self> {
        let refused = |error: Error| error.context(format!("guard {guard} cannot be removed"));
        let protection = guard.protection(link).map_err(refused)?;
        let mut usage = Usage::default();
        let mut change = Arc::default();
        if let Some(made) = made {
            change = made;
        } else if let Some(site) = &guard.site {
            let made = link.dialect.remove_guard(link, &protection, site);
            change = Arc::new(made.map_err(refused)?);
            guard.change.get_or_init(|| change.clone());
        } else {
            for function in &protection.functions {
                let fit = if function.is_called_indirectly {
                    function.fit
                } else {
                    Fit::Unused
                };
                usage.add(function.site.clone(), fit);
            }
        }
        for constraint in &protection.constraints {
            usage.add(constraint.clone(), Fit::Exact);
        }
        let syntax = link.dialect.about().syntax;
        Ok(Self {
            guard: guard.clone(),
            syntax,
            protection,
            change,
            usage,
            sessions: BTreeMap::new(),
            replaced: None,
        })
    }

    pub fn has_site(&self) -> bool {
        self.guard.site.is_some()
    }

    pub fn taints_database(&self) -> bool {
        self.change.taints_database
    }

    pub fn changes_functions(&self) -> bool {
        self.change.tag.is_some()
    }

    /// Looks at a session that is new, or was reset. Gives a profile if a new one must log in again
    /// with that.
    pub fn start_session(&mut self, conn: u64, link: &mut Link) -> Result<Option<Profile>> {
        let Some(level) = &self.protection.default_level else {
            return Ok(None);
        };
        let is_new = !self.sessions.contains_key(&conn);
        if is_new && !link.row(&level.query)?.flag(0) {
            return Ok(None);
        }
        let mut session = Session {
            choice: Choice::None,
            set_for: Sender::Test,
        };
        let mut profile = None;
        if let Some(DefaultLevel {
            resets: Resets::ToLogin(name, value),
            ..
        }) = self.removed_level()
        {
            session.set_for = Sender::Application;
            profile = Some(
                [
                    link.profile.clone(),
                    vec![(name.to_string(), value.to_string())],
                ]
                .concat(),
            );
        }
        self.sessions.insert(conn, session);
        Ok(profile.filter(|_| is_new))
    }

    /// Gives an idle session the default level that `sender` is to have.
    pub fn hand_session_to(&mut self, sender: Sender, conn: u64, link: &mut Link) -> Result<()> {
        let Some(level) = self.removed_level() else {
            return Ok(());
        };
        let Some(session) = self.sessions.get(&conn) else {
            return Ok(());
        };
        if session.set_for != sender && session.choice != Choice::ForSession {
            link.execute(match sender {
                Sender::Application => &level.lower,
                Sender::Test => &level.restore,
            })?;
            self.sessions
                .entry(conn)
                .and_modify(|session| session.set_for = sender);
        }
        Ok(())
    }

    fn removed_level(&self) -> Option<&DefaultLevel> {
        self.protection
            .default_level
            .as_ref()
            .filter(|_| self.guard.site == Some(Site::DefaultLevel))
    }

    /// The text to send in place of the request's own, if any.
    pub fn rewrite(
        &mut self,
        request: &Request,
        conn: u64,
        sender: Sender,
    ) -> Result<Option<String>> {
        let tokens = self.syntax.tokens(&request.sql);
        let mut cuts = self
            .change
            .repair
            .as_ref()
            .map(|rule| rule(&tokens))
            .unwrap_or_default();
        self.follow_level(&tokens, request.role, conn, sender);
        if sender == Sender::Application {
            cuts.extend(self.application_cuts(request, &tokens));
        }
        let mut text = rules::apply(&request.sql, cuts);
        // A driver that is told the number of parameters would fail by itself, and the server never
        // say why.
        let parameters = |sql| count_parameters(sql, self.syntax).max(request.params.types.len());
        if text
            .as_deref()
            .is_some_and(|text| parameters(text) != parameters(&request.sql))
        {
            let cause =
                "the statement is not valid without it, because its number of parameters changes";
            let fix = "Keep each parameter in the replacement, as in \"AND version = ?\" => \"AND \
                 ? IS NOT NULL\".";
            return Err(Error::new(cause).fix(fix));
        }
        if sender == Sender::Application
            && let Some(tag) = self.change.tag
        {
            text = Some(format!("{tag} {}", text.as_deref().unwrap_or(&request.sql)));
        }
        Ok(text)
    }

    fn application_cuts(&mut self, request: &Request, tokens: &[Token]) -> Vec<Cut> {
        // A replacement may span statements.
        let is_spanning = self.guard.replacement.is_some()
            && self.syntax.lex(&self.guard.text).any(|own| own.is(";"));
        let statements = if is_spanning {
            vec![tokens]
        } else {
            sql::statements(tokens)
        };
        let mut cuts = Vec::new();
        for statement in statements {
            cuts.extend(self.statement_cuts(request, statement));
        }
        if self.guard.site.is_none() {
            self.note_named_functions(&request.sql);
            return cuts;
        }
        if let Some(DefaultLevel {
            resets: Resets::Rewritten(rule),
            ..
        }) = self.removed_level()
        {
            cuts.extend(rule(tokens));
        }
        cuts.extend(self.protection.unlocks(tokens));
        cuts
    }

    fn statement_cuts(&mut self, request: &Request, tokens: &[Token]) -> Vec<Cut> {
        let Some((fit, cuts)) = self.protection.find(tokens, None) else {
            return Vec::new();
        };
        let site = Site::Statement(Statement::new(&request.sql, tokens));
        let is_removed_here = self.guard.site.as_ref() == Some(&site);
        self.usage.add(site, fit);
        if !is_removed_here {
            return Vec::new();
        }
        if self.guard.replacement.is_some() && self.replaced.is_none() {
            let with_guard = Statement::new(&request.sql, tokens).text;
            let own_cuts = self.protection.find(&self.syntax.tokens(&with_guard), None);
            self.replaced = own_cuts
                .and_then(|(_, cuts)| rules::apply(&with_guard, cuts))
                .map(|without_guard| Replaced {
                    with_guard,
                    without_guard,
                    given_types: request.params.types.clone(),
                });
        }
        cuts
    }

    /// This looks in strings too, since a `DO` block is one. The run without the guard shows what
    /// is really called.
    fn note_named_functions(&mut self, sql: &str) {
        for function in &self.protection.functions {
            if sql.to_lowercase().contains(&function.name) {
                self.usage.add(function.site.clone(), function.fit);
            }
        }
    }

    fn follow_level(&mut self, tokens: &[Token], role: Role, conn: u64, sender: Sender) {
        let is_removed = self.removed_level().is_some();
        let Some(level) = &self.protection.default_level else {
            return;
        };
        let Some(session) = self.sessions.get_mut(&conn) else {
            return;
        };
        for statement in sql::statements(tokens) {
            let runs_at_default = session.choice.follow(statement, level) && role != Role::Internal;
            if sender == Sender::Application && (!is_removed || session.set_for == sender) {
                let is_meant = runs_at_default && self.protection.narrowing.is_empty();
                self.usage.add(
                    Site::DefaultLevel,
                    if is_meant { Fit::Exact } else { Fit::Unused },
                );
            }
        }
    }

    /// What the run has shown. Its connections must have gone, so that none holds a lock or keeps
    /// counters back.
    pub fn finish(&mut self, link: &mut Link) -> Result<Usage> {
        let dialect = link.dialect;
        if self.changes_functions() {
            for site in dialect.called_functions(link)? {
                self.usage.add(site, Fit::Exact);
            }
        }
        if let Some(Replaced {
            with_guard,
            without_guard,
            given_types,
        }) = &self.replaced
        {
            let before = dialect.statement_types(link, with_guard, given_types);
            let after = dialect.statement_types(link, without_guard, given_types);
            match (before, after) {
                (Ok(before), Ok(after)) => self.usage.changes_types = before != after,
                (Err(error), _) | (_, Err(error)) if error.sql().is_none() => return Err(error),
                // The statement may need what only its own session had, such as a temporary table.
                _ => {}
            }
        }
        Ok(std::mem::take(&mut self.usage))
    }
}

fn count_parameters(sql: &str, syntax: Syntax) -> usize {
    let params = syntax.lex(sql).filter(|token| token.kind == Kind::Param);
    params.fold(0, |highest, param| {
        param.text[1..].parse().unwrap_or(highest + 1).max(highest)
    })
}
