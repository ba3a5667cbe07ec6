use pgevents::PgEvent;

#[derive(sqlx::FromRow, PgEvent)]
#[pg_event(table = "a", table = "b")]
struct Orders {
    id: i64,
}

fn main() {
    let _ = Orders::STREAM;
}
