-- The customer chooses the key, and sends it again with each retry.
ALTER TABLE orders ADD idempotency_key text CONSTRAINT one_order_per_key UNIQUE;
