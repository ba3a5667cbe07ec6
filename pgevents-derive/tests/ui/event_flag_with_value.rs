use pgevents::PgEvent;

#[derive(sqlx::FromRow, PgEvent)]
#[pg_event(packed = true)]
struct Orders {
    id: i64,
}

fn main() {
    let _ = Orders::STREAM;
}
