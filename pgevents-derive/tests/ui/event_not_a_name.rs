use pgevents::PgEvent;

#[derive(sqlx::FromRow, PgEvent)]
#[pg_event(key(1))]
struct Orders {
    id: i64,
}

fn main() {
    let _ = Orders::STREAM;
}
