//! A walk over the catalog, which a function or a grant that is added later must also pass.

use anyhow::Result;
use pgevents_testdb::Database;
use pgevents_tests::{EACH_KIND, assert_recorded, install, installed, run, texts};

const OUR_SCHEMAS: &str =
    "SELECT oid FROM pg_namespace WHERE nspname IN ('pgevents', 'pgevents_internal')";

/// Checks that `query` finds nothing, also where default privileges grant everything to everyone.
async fn assert_none(query: &str) -> Result<()> {
    for generous in [false, true] {
        let db = Database::fresh().await?.unprivileged().await?;
        if generous {
            let role = db.role().await?;
            for kind in ["TABLES", "SEQUENCES", "FUNCTIONS", "TYPES", "SCHEMAS"] {
                let grant = format!("GRANT ALL ON {kind} TO PUBLIC, {}", role.user());
                db.execute(&format!("ALTER DEFAULT PRIVILEGES {grant}"))
                    .await?;
            }
        }
        install(&db).await?;
        db.execute(EACH_KIND).await?;
        let found = texts(&mut db.connect().await?, query).await?;
        assert_eq!(found, [""; 0], "generous default privileges: {generous}");
    }
    Ok(())
}

#[tokio::test]
async fn everyone_may_execute_exactly_the_listed_functions() -> Result<()> {
    let (_db, pool) = installed().await?;
    run(&pool, EACH_KIND).await?;
    let public = format!(
        r"SELECT concat(oid::regprocedure, CASE WHEN prosecdef THEN ' SECURITY DEFINER' END, E'\n')
         FROM pg_proc
         WHERE pronamespace IN ({OUR_SCHEMAS}) AND has_function_privilege('public', oid, 'EXECUTE')"
    );
    let mut functions = texts(&pool, &public).await?;
    functions.sort();
    assert_recorded(
        "tests/capture/public_functions.txt",
        &functions.concat(),
        "Check that each new function tests its caller's grants and runs none of its caller's code.",
    )
}

/// Row capture qualifies every name instead, since a setting would slow each write.
#[tokio::test]
async fn each_function_with_the_owners_rights_puts_temporary_objects_last() -> Result<()> {
    assert_none(&format!(
        r"SELECT oid::regprocedure::text FROM pg_proc
          WHERE pronamespace IN ({OUR_SCHEMAS}) AND prosecdef
            AND NOT (proname ~ '^capture_\d+$' AND pronargs > 0)
            AND NOT EXISTS (SELECT FROM unnest(proconfig) setting
                            WHERE setting ~ '^search_path=.*, ?pg_temp$')"
    ))
    .await
}

#[tokio::test]
async fn only_the_owner_holds_a_privilege_on_the_stored_data_or_the_seal() -> Result<()> {
    assert_none(&format!(
        "WITH objects (name, owner, privileges) AS (
             SELECT oid::regclass::text, relowner, relacl FROM pg_class
             WHERE relnamespace IN ({OUR_SCHEMAS})
             UNION ALL
             SELECT c.oid::regclass::text || '.' || attname, relowner, attacl
             FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
             WHERE relnamespace IN ({OUR_SCHEMAS})
             UNION ALL
             SELECT nspname::text, nspowner, nspacl FROM pg_namespace WHERE oid IN ({OUR_SCHEMAS})
             UNION ALL
             SELECT typname::text, typowner, coalesce(typacl, acldefault('T', typowner)) FROM pg_type
             WHERE oid = 'pgevents.seal'::regtype)
         SELECT format('%s on %s', privilege_type, name) FROM objects, aclexplode(privileges)
         WHERE grantee <> owner AND (name, privilege_type, grantee) <> ('pgevents', 'USAGE', 0)"
    ))
    .await
}

#[tokio::test]
async fn no_function_is_granted_to_a_single_role() -> Result<()> {
    assert_none(&format!(
        "SELECT oid::regprocedure::text FROM pg_proc, aclexplode(proacl)
         WHERE pronamespace IN ({OUR_SCHEMAS}) AND grantee NOT IN (0, proowner)"
    ))
    .await
}
