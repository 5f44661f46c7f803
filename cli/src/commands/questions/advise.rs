//! `maybed advise`.

use anyhow::{Context, ensure};
use maybed_analysis::{Advice, Costs, Fallback, HitCounts, Prior, advise};
use maybed_client::FilterInfo;
use maybed_protocol::parse_real;

use super::{cells, source};
use crate::args::connect;
use crate::args::filter_name::FilterName;
use crate::output::{self, Cell, Format};

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Args {
    /// A filter on the server, whose rate and hit counts give what is left out
    name: Option<FilterName>,

    /// The share of checked keys that are members, such as 1% or 1e4/1e10
    #[arg(long, value_name = "SHARE", value_parser = parse_share, required_unless_present = "name")]
    prior: Option<f64>,

    /// The filter's false-positive rate
    #[arg(long, value_name = "RATE", value_parser = parse_share, required_unless_present = "name")]
    rate: Option<f64>,

    /// The cost of looking up a key that is not there, in any unit
    #[arg(long, value_name = "COST", default_value_t = 1.0, value_parser = parse_real)]
    lookup_cost: f64,

    /// The cost of not looking up a key that is there
    #[arg(long, value_name = "COST", default_value_t = 10.0, value_parser = parse_real)]
    miss_cost: f64,

    /// The cost of asking the filter, in the same unit. It must be given
    #[arg(long, value_name = "COST", value_parser = parse_real)]
    check_cost: Option<f64>,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    server: connect::Args,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let counts = args.name.as_ref().map(|name| hit_counts(name, args)).transpose()?;
    let rate = args.rate.or(counts.map(|counts| counts.rate)).context("give --rate")?;
    let prior = match args.prior {
        Some(given) => Prior { estimate: given, low: given, high: given },
        None => counts.context("give --prior")?.prior()?,
    };
    let costs = Costs {
        needless_lookup: args.lookup_cost,
        missed_member: args.miss_cost,
        check: args.check_cost.with_context(|| {
            format!(
                "what does a check cost, if a needless lookup costs {}? Give that as --check-cost. \
                 A round trip to the server may cost as much as the lookup that it saves",
                args.lookup_cost
            )
        })?,
    };
    let advice = advise(prior.estimate, rate, costs)?;
    let at_ends = [advise(prior.low, rate, costs)?, advise(prior.high, rate, costs)?];
    let is_settled = at_ends.iter().all(|end| end.pays == advice.pays);
    let fallback = match advice.fallback {
        Fallback::NeverLookUp => "never look up",
        Fallback::AlwaysLookUp => "always look up",
    };
    args.format.record(&[
        ("prior", Cell::real(prior.estimate)),
        ("rate", Cell::real(rate)),
        ("precision", Cell::real(advice.precision)),
        ("trusting_cost", Cell::real(advice.trusting_cost)),
        ("ignoring_cost", Cell::real(advice.ignoring_cost)),
        ("fallback", Cell::text(fallback)),
        ("break_even_prob", cells::optional(advice.break_even_prob)),
        ("pays", Cell::flag(advice.pays)),
        ("settled", Cell::flag(is_settled)),
    ])?;
    if !args.format.json {
        output::print_line(format_args!("\n{}", verdict(&advice, costs, fallback)))?;
    }
    if !is_settled {
        output::remark(format_args!(
            "the prior may be anywhere from {:.2e} to {:.2e}, and the advice differs within that: \
             wait for more checks, or give --prior",
            prior.low, prior.high
        ));
    }
    Ok(())
}

/// The filter's hits and checks, without those from while it was loading.
fn hit_counts(name: &FilterName, args: &Args) -> anyhow::Result<HitCounts> {
    let info: FilterInfo = args.server.connect()?.filter(name).info()?;
    source::require_ready(&name.0, info.state)?;
    maybed_analysis::Filter::new(output::json_text(&name.0), info.rate, Some(info.size))?;
    let loading_checks = info.detail("loading_checks").map_or(Ok(0), str::parse)?;
    let hits = info.counters.check_hits.saturating_sub(loading_checks);
    Ok(HitCounts { checks: hits.saturating_add(info.counters.check_misses), hits, rate: info.rate })
}

fn verdict(advice: &Advice, costs: Costs, fallback: &str) -> String {
    let Costs { needless_lookup, missed_member, check } = costs;
    let outcome = match advice.pays {
        true => "the filter pays".to_owned(),
        false => format!("ignore the filter and {fallback}"),
    };
    format!(
        "If a needless lookup costs {needless_lookup}, a missed member {missed_member} and a check \
         {check}, {outcome}."
    )
}

fn parse_share(text: &str) -> anyhow::Result<f64> {
    let share = parse_real(text)?;
    ensure!((0.0..=1.0).contains(&share), "it must be from 0 to 1");
    Ok(share)
}
