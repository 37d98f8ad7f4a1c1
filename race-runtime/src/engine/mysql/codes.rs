//! The numbers in MySQL's protocol, under the server's own names without their prefixes.

/// The first byte of a client's packet: `COM_*`.
pub(super) mod command {
    pub const QUIT: u8 = 0x01;
    pub const INIT_DB: u8 = 0x02;
    pub const QUERY: u8 = 0x03;
    pub const FIELD_LIST: u8 = 0x04;
    pub const STATISTICS: u8 = 0x09;
    pub const PING: u8 = 0x0e;
    pub const CHANGE_USER: u8 = 0x11;
    pub const STMT_PREPARE: u8 = 0x16;
    pub const STMT_EXECUTE: u8 = 0x17;
    pub const STMT_SEND_LONG_DATA: u8 = 0x18;
    pub const STMT_CLOSE: u8 = 0x19;
    pub const STMT_RESET: u8 = 0x1a;
    pub const SET_OPTION: u8 = 0x1b;
    pub const STMT_FETCH: u8 = 0x1c;
    pub const RESET_CONNECTION: u8 = 0x1f;
}

/// The flags of a login: `CLIENT_*`.
pub(super) mod capability {
    pub const LONG_PASSWORD: u32 = 1;
    pub const FOUND_ROWS: u32 = 1 << 1;
    pub const LONG_FLAG: u32 = 1 << 2;
    pub const CONNECT_WITH_DB: u32 = 1 << 3;
    pub const COMPRESS: u32 = 1 << 5;
    pub const LOCAL_FILES: u32 = 1 << 7;
    pub const IGNORE_SPACE: u32 = 1 << 8;
    pub const PROTOCOL_41: u32 = 1 << 9;
    pub const INTERACTIVE: u32 = 1 << 10;
    pub const SSL: u32 = 1 << 11;
    pub const TRANSACTIONS: u32 = 1 << 13;
    pub const SECURE_CONNECTION: u32 = 1 << 15;
    pub const MULTI_STATEMENTS: u32 = 1 << 16;
    pub const MULTI_RESULTS: u32 = 1 << 17;
    pub const PS_MULTI_RESULTS: u32 = 1 << 18;
    pub const PLUGIN_AUTH: u32 = 1 << 19;
    pub const PLUGIN_AUTH_LENENC_DATA: u32 = 1 << 21;
    pub const DEPRECATE_EOF: u32 = 1 << 24;
    pub const ZSTD_COMPRESSION: u32 = 1 << 26;

    /// What every link has.
    pub const BASIC: u32 = LONG_PASSWORD
        | LONG_FLAG
        | PROTOCOL_41
        | TRANSACTIONS
        | SECURE_CONNECTION
        | PLUGIN_AUTH
        | PLUGIN_AUTH_LENENC_DATA;
    pub const ANY_COMPRESSION: u32 = COMPRESS | ZSTD_COMPRESSION;
    pub const ALL_MULTI: u32 = MULTI_STATEMENTS | MULTI_RESULTS | PS_MULTI_RESULTS;
    /// What a client may choose, and its link then has too.
    pub const OPTIONAL: u32 =
        ALL_MULTI | DEPRECATE_EOF | FOUND_ROWS | LOCAL_FILES | IGNORE_SPACE | INTERACTIVE;
}

/// The flags at the end of a result: `SERVER_STATUS_*`.
pub(super) mod status {
    pub const IN_TRANS: u16 = 1;
    pub const AUTOCOMMIT: u16 = 1 << 1;
    pub const MORE_RESULTS: u16 = 1 << 3;
    pub const CURSOR_EXISTS: u16 = 1 << 6;
    pub const NO_BACKSLASH_ESCAPES: u16 = 1 << 9;
    pub const IN_TRANS_READONLY: u16 = 1 << 13;

    /// Those that are about the session, and not about one result.
    pub const OF_SESSION: u16 = IN_TRANS | AUTOCOMMIT | NO_BACKSLASH_ESCAPES | IN_TRANS_READONLY;
}

/// The types of columns and parameters: `MYSQL_TYPE_*`.
pub(super) mod field_type {
    pub const TINY: u8 = 1;
    pub const SHORT: u8 = 2;
    pub const LONG: u8 = 3;
    pub const FLOAT: u8 = 4;
    pub const DOUBLE: u8 = 5;
    pub const TIMESTAMP: u8 = 7;
    pub const LONGLONG: u8 = 8;
    pub const INT24: u8 = 9;
    pub const DATE: u8 = 10;
    pub const TIME: u8 = 11;
    pub const DATETIME: u8 = 12;
    pub const YEAR: u8 = 13;
    pub const VARCHAR: u8 = 15;
    pub const NEWDECIMAL: u8 = 246;
    /// The first of the blobs and strings.
    pub const TINY_BLOB: u8 = 249;
    /// The last of them.
    pub const STRING: u8 = 254;
}

/// The steps of a login after the client's response.
pub(super) mod auth {
    /// The first byte of a packet for the client's plugin.
    pub const MORE_DATA: u8 = 1;
    pub const REQUEST_PUBLIC_KEY: u8 = 2;
    pub const FAST_SUCCESS: u8 = 3;
    pub const NEEDS_PASSWORD: u8 = 4;
}

/// Error numbers: `ER_*`.
pub(super) mod errno {
    pub const CHECKREAD: u16 = 1020;
    pub const CON_COUNT: u16 = 1040;
    pub const DBACCESS_DENIED: u16 = 1044;
    pub const ACCESS_DENIED: u16 = 1045;
    pub const TABLE_EXISTS: u16 = 1050;
    pub const SERVER_SHUTDOWN: u16 = 1053;
    pub const DUP_FIELDNAME: u16 = 1060;
    pub const DUP_KEYNAME: u16 = 1061;
    pub const NO_SUCH_THREAD: u16 = 1094;
    pub const KILL_DENIED: u16 = 1095;
    pub const HOST_NOT_PRIVILEGED: u16 = 1130;
    pub const TABLEACCESS_DENIED: u16 = 1142;
    pub const TOO_MANY_USER_CONNECTIONS: u16 = 1203;
    pub const LOCK_DEADLOCK: u16 = 1213;
    pub const USER_LIMIT_REACHED: u16 = 1226;
    pub const SPECIFIC_ACCESS_DENIED: u16 = 1227;
    pub const SP_ALREADY_EXISTS: u16 = 1304;
    pub const CANNOT_USER: u16 = 1396;
    pub const PLUGIN_IS_NOT_LOADED: u16 = 1524;
    pub const MUST_CHANGE_PASSWORD_LOGIN: u16 = 1862;
    pub const USER_LOCK_DEADLOCK: u16 = 3058;
    pub const ACCOUNT_HAS_BEEN_LOCKED: u16 = 3118;
    pub const SECURE_TRANSPORT_REQUIRED: u16 = 3159;
}
