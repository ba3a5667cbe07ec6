use pgevents::PgEvent;

#[derive(sqlx::FromRow, PgEvent)]
#[pg_event(on(insert, upsert))]
struct Orders {
    id: i64,
}

fn main() {
    let _ = Orders::STREAM;
}
