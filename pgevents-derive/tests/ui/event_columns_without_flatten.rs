use pgevents::PgEvent;

#[derive(sqlx::FromRow, PgEvent)]
struct Orders {
    #[pg_event(columns(a, b))]
    id: i64,
}

fn main() {
    let _ = Orders::STREAM;
}
