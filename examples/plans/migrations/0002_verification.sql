ALTER TABLE users ADD last_code_window bigint unsigned;
