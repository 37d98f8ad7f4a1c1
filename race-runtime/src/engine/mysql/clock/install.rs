//! Rewrites SYSDATE in a database's own code, and notes what cannot follow a clock.

use super::{statements, sysdate};
use crate::engine::clock::{Unmovable, unreadable_notes};
use crate::engine::mysql::{SYNTAX, identifier, literal};
use crate::engine::{Link, Row, pack, unpack};
use crate::error::Result;

/// The kind, the name and the table of all code that may matter. Triggers come in the order that
/// they fire, and all of a table's are listed, since making one again would put it last.
const OBJECTS: &str = "
    SELECT ROUTINE_TYPE, ROUTINE_NAME, ROUTINE_NAME, 0 FROM information_schema.ROUTINES
     WHERE ROUTINE_SCHEMA = DATABASE()
       AND (UPPER(ROUTINE_DEFINITION) LIKE '%SYSDATE%' OR UPPER(ROUTINE_DEFINITION) LIKE '%SLEEP%'
            OR UPPER(ROUTINE_DEFINITION) LIKE '%SET%TIMESTAMP%')
    UNION ALL
    SELECT 'VIEW', TABLE_NAME, TABLE_NAME, 0 FROM information_schema.VIEWS
     WHERE TABLE_SCHEMA = DATABASE() AND UPPER(VIEW_DEFINITION) LIKE '%SYSDATE%'
    UNION ALL
    SELECT DISTINCT 'TABLE', TABLE_NAME, TABLE_NAME, 0 FROM information_schema.COLUMNS
     WHERE TABLE_SCHEMA = DATABASE()
       AND UPPER(CONVERT(COLUMN_DEFAULT USING utf8mb4)) LIKE '%SYSDATE%'
    UNION ALL
    SELECT 'TRIGGER', TRIGGER_NAME, EVENT_OBJECT_TABLE, ACTION_ORDER
      FROM information_schema.TRIGGERS
     WHERE TRIGGER_SCHEMA = DATABASE()
    ORDER BY 4";

const EVENTS: &str = "
    SELECT EVENT_NAME FROM information_schema.EVENTS
     WHERE EVENT_SCHEMA = DATABASE() AND STATUS = 'ENABLED'";

/// What a run must know about its database.
#[derive(Default)]
pub(super) struct Notes {
    /// The tables, views and routines whose code calls SYSDATE.
    pub sysdate_readers: Vec<String>,
    pub unmovable: Vec<Unmovable>,
}

impl Notes {
    pub fn pack(&self) -> String {
        pack([
            pack(&self.sysdate_readers),
            Unmovable::pack_all(&self.unmovable),
        ])
    }

    pub fn unpack(packed: &str) -> Result<Self> {
        let [readers, unmovable] = Vec::from_iter(unpack(packed))[..] else {
            return Err(unreadable_notes());
        };
        Ok(Self {
            sysdate_readers: unpack(readers).map(String::from).collect(),
            unmovable: Unmovable::unpack_all(unmovable),
        })
    }
}

/// Some code, as SHOW CREATE gives it.
struct Object {
    kind: String,
    name: String,
    /// What a statement names to run it: a trigger's table, or else itself.
    host: String,
    definition: String,
    /// The statement that gives a session the settings that it was made with.
    settings: Option<String>,
}

impl Object {
    fn read(link: &mut Link, listed: &Row) -> Result<Self> {
        let [kind, name, host] = listed.columns();
        let shown = link.row(&format!("SHOW CREATE {kind} {}", identifier(name)))?;
        let (definition, settings) = if matches!(kind, "TABLE" | "VIEW") {
            let [_name, definition] = shown.columns();
            (definition, None)
        } else {
            let [_name, mode, definition, _charset, collation] = shown.columns();
            let settings = format!(
                "SET sql_mode = {}, collation_connection = {}",
                literal(mode),
                literal(collation)
            );
            (definition, Some(settings))
        };
        Ok(Self {
            kind: kind.into(),
            name: name.into(),
            host: host.into(),
            definition: definition.into(),
            settings,
        })
    }

    fn calls_sysdate(&self) -> bool {
        sysdate::is_called(&SYNTAX.tokens(&self.definition))
    }

    /// The statements that define it again, with SYSDATE rewritten.
    fn redefinition(&self) -> Vec<String> {
        let moved =
            |sql: &str| sysdate::rewrite(sql, &SYNTAX.tokens(sql)).unwrap_or_else(|| sql.into());
        let name = identifier(&self.name);
        if let Some(settings) = &self.settings {
            let drop = format!("DROP {} {name}", self.kind);
            return vec![settings.clone(), drop, moved(&self.definition)];
        }
        // SHOW CREATE writes strings with backslashes, whatever the mode.
        let mut all = vec!["SET sql_mode = ''".into()];
        if self.kind == "VIEW" {
            all.push(moved(&self.definition).replacen("CREATE", "ALTER", 1));
            return all;
        }
        // Each column has a line of its own.
        let columns = self.definition.lines().skip(1);
        for column in columns.filter(|line| sysdate::is_called(&SYNTAX.tokens(line))) {
            let column = column.trim_end_matches(',');
            all.push(moved(&format!("ALTER TABLE {name} MODIFY {column}")));
        }
        all
    }
}

pub(super) fn install(link: &mut Link, before_change: &dyn Fn() -> Result<()>) -> Result<Notes> {
    link.execute("SET NAMES utf8mb4, sql_mode = '', sql_quote_show_create = 1")?;
    let mut objects = Vec::new();
    for listed in link.query(OBJECTS)? {
        objects.push(Object::read(link, &listed)?);
    }
    let mut notes = Notes::default();
    for event in link.query(EVENTS)? {
        let place = format!("event `{}`", event.text(0));
        notes.unmovable.push(statements::event().inside(&place));
    }
    for object in &objects {
        let place = format!("{} `{}`", object.kind.to_lowercase(), object.name);
        let unmovable = statements::left_behind(&SYNTAX.tokens(&object.definition));
        notes
            .unmovable
            .extend(unmovable.map(|it| it.inside(&place)));
        if object.calls_sysdate() {
            notes.sysdate_readers.push(object.host.clone());
        }
    }
    if !notes.sysdate_readers.is_empty() {
        before_change()?;
    }
    for object in &objects {
        let keeps_order = object.kind == "TRIGGER" && notes.sysdate_readers.contains(&object.host);
        if object.calls_sysdate() || keeps_order {
            for statement in object.redefinition() {
                link.execute(&statement)?;
            }
        }
    }
    Ok(notes)
}
