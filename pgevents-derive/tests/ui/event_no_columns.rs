use pgevents::PgEvent;

#[derive(sqlx::FromRow, PgEvent)]
struct Orders {
    #[sqlx(skip)]
    id: i64,
}

fn main() {
    let _ = Orders::STREAM;
}
