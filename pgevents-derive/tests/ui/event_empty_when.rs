use pgevents::PgEvent;

#[derive(sqlx::FromRow, PgEvent)]
#[pg_event(when = " ")]
struct Orders {
    id: i64,
}

fn main() {
    let _ = Orders::STREAM;
}
