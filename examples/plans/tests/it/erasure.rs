//! Saying in against deleting the account.

use plans::{Answer, erase, say_in};
use race_runtime::prelude::*;

async fn members(race: &Race<MySql>) -> sqlx::Result<i64> {
    sqlx::query_scalar("SELECT count(*) FROM plan_members")
        .fetch_one(race.pool())
        .await
}

#[race_test(fixtures("user_and_plan"), guards("LOCK IN SHARE MODE"))]
async fn say_in_loses_to_erasure(race: Race<MySql>, observer: Observer) -> anyhow::Result<()> {
    let erase = sqlx::query("UPDATE users SET deleted_at = NOW(3) WHERE id = ?").bind(7);
    let mut erasure = race.hold("erasure", erase).await;
    let say_in = race.spawn("say-in", async |db| say_in(&db, 1, 7).await);

    observer.blocked(&say_in).by(&erasure).on(Lock::Row).await;
    erasure
        .execute("DELETE FROM plan_members WHERE user_id = 7")
        .await?;
    erasure.commit().await?;

    assert_eq!(say_in.await?, Answer::Refused);
    assert_eq!(members(&race).await?, 0);
    Ok(())
}

#[race_test(fixtures("user_and_plan"), explore, guards("LOCK IN SHARE MODE"))]
async fn no_order_leaves_a_member_who_has_gone(race: Race<MySql>) -> anyhow::Result<()> {
    let say_in = race.spawn("say-in", async |db| say_in(&db, 1, 7).await);
    let erasure = race.spawn("erasure", async |db| erase(&db, 7).await);
    let answer = say_in.await?;
    erasure.await?;

    assert_eq!(members(&race).await?, 0);
    race.sometimes("the say-in comes first", answer == Answer::In);
    race.sometimes("the erasure comes first", answer == Answer::Refused);
    Ok(())
}
