use quote::quote;

use crate::expand::expand;

#[test]
fn the_expansion_is_one_builder_call() {
    let short = expand(
        quote!(explore),
        quote! {
            async fn never_overdrawn(race: Race) {
                body(race).await;
            }
        },
    );
    let options = quote! {
        migrations = "db", schema = SCHEMA, prepare = setup, fixtures("a", "b/c.sql"),
        pool_size = 2, timeout = "1min 30s",
        explore(all, reduce = false), guards("FOR UPDATE", "a" => "b"), crate = "renamed",
    };
    let long = expand(
        options,
        quote! {
            /// Kept.
            #[ignore]
            #[should_panic(expected = "boom")]
            async fn with_everything(mut sent: Gate, _: Clock) -> Result<(), Error> {
                Ok(())
            }
        },
    );
    insta::assert_snapshot!(prettyplease::unparse(
        &syn::parse2(quote!(#short #long)).unwrap()
    ));
}

#[test]
fn only_a_script_with_no_extension_gets_one() {
    for (script, path) in [
        ("seed", "v1.2/seed.sql"),
        ("seed.sql", "v1.2/seed.sql"),
        ("SEED.SQL", "v1.2/SEED.SQL"),
        ("seed.psql", "v1.2/seed.psql"),
        ("old.d/seed", "v1.2/old.d/seed.sql"),
    ] {
        let options = quote!(fixtures(path = "v1.2", scripts(#script)));
        let expansion = expand(
            options,
            quote!(
                async fn test() {}
            ),
        )
        .to_string();
        assert!(
            expansion.contains(&quote!(.fixture(#path)).to_string()),
            "{expansion}"
        );
    }
}
