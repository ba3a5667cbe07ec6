use pgevents::PgEvent;

#[derive(sqlx::FromRow, PgEvent)]
struct Orders(i64);

fn main() {
    let _ = Orders::STREAM;
}
