-- Each claim raises the token, so only the newest holder of a job has the current one.
ALTER TABLE jobs
    ADD lease_end timestamptz,
    ADD token bigint NOT NULL DEFAULT 0;

ALTER TABLE shipments ADD label text;
