//! Tests on servers and in processes of their own.
