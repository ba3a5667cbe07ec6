use pgevents::PgEvent;

#[derive(PgEvent)]
struct Orders;

fn main() {}
