use pgevents::PgEvent;

#[derive(sqlx::FromRow, PgEvent)]
#[pg_event(name = "a\0b")]
struct Orders {
    id: i64,
}

fn main() {
    let _ = Orders::STREAM;
}
