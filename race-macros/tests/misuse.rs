//! The attribute's compile errors.

#[test]
fn misuse_is_a_compile_error_on_the_users_own_tokens() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
