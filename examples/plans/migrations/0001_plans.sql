CREATE TABLE users (
    id bigint AUTO_INCREMENT PRIMARY KEY,
    phone varchar(20),
    -- An erased user keeps an empty row, so a foreign key cannot tell that they have gone.
    deleted_at datetime(3)
);

CREATE TABLE plans (
    id bigint AUTO_INCREMENT PRIMARY KEY,
    title varchar(200) NOT NULL
);

CREATE TABLE plan_members (
    plan_id bigint NOT NULL,
    user_id bigint NOT NULL,
    PRIMARY KEY (plan_id, user_id),
    FOREIGN KEY (plan_id) REFERENCES plans (id),
    FOREIGN KEY (user_id) REFERENCES users (id)
);
