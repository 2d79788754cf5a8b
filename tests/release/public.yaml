# What the manual shows of the library and the commands. A name leaves this list when it leaves the manual, and
# CHANGELOG.md then says what to use. Arguments are in their order; those after `*` are only ever given by name.
# The attacks, the defenses and their options are held by docs/catalogue.md, and by each release's classes.json.
functions:
  fltom.FLToMFilter.pretrained: >-
    model proxy * task output reasoner threshold clip trusted labels on_split triggers seed monitor on_all_rejected
    on_error class_names max_dropped overrides_file log state_file repair pretrained trace
  fltom.FLToMFilter.screen: global_state uploads * beliefs round sizes steps weights starts
  fltom.FLToMFilter.screen_beliefs: global_state beliefs round sizes * steps weights
  fltom.FLToMFilter.aggregate: global_state uploads verdicts * weights starts
  fltom.FLToMFilter.aggregate_extras: extras
  fltom.FLToMFilter.finish: state
  fltom.FLToMFilter.state_for: client global_state
  fltom.FLToMFilter.choose_camp: client
  fltom.repair: model proxy * start max_loss effort task output seed progress
  fltom.rehearse: >-
    model sites proxy train score * rounds repeats tests attackers each_site attacks more_attacks out seed progress
  fltom.FLToMFilter.groups: verdicts size
  fltom.FLToMFilter.aggregate_groups: global_state means weights
  fltom.FLToMFilter.sanitize: global_state uploads verdicts * weights
  fltom.FLToMFilter.explain: client round
  fltom.FLToMFilter.override: client choice
  fltom.FLToMFilter.forget: client
  fltom.FLToMFilter.next_round: global_state
  fltom.FLToMFilter.challenge: round
  fltom.FLToMFilter.calibrate: clean_rounds false_positive_rate
  fltom.FLToMFilter.save: path
  fltom.FLToMFilter.load: path
  fltom.FLToMFilter.load_state_dict: state
  fltom.extract_belief: "* task output additive"
  fltom.reasoner.features.feature: group
  fltom.flower.FLToMStrategy: "* names max_weight"
  fltom.flower.claims_mod: model proxy * task output
  fltom.flower.SecureGroupsWorkflow: model proxy * size timeout names max_weight
  fltom.flower.secure_mod: model proxy
  fltom.nvflare.FLToMAggregator: model proxy options * max_weight frozen
  fltom.attacks.Attack.poison: batch attacker
  fltom.attacks.Attack.craft: cohort
  fltom.attacks.Attack.claim: cohort beliefs
  fltom.attacks.Backdoor.stamp: pictures rank
  fltom.defenses.Defense.decide: view
  fltom.defenses.Filter.screen: view
  fltom.defenses.Mixer.mix: view
  fltom.defenses.Decision: update
  fltom.defenses.keeping: "* scores"
  fltom.defenses.functional.median: updates
  fltom.defenses.functional.trimmed_mean: updates f
  fltom.defenses.functional.bulyan: updates f
  fltom.defenses.functional.multi_krum: updates f * m iterative
  fltom.defenses.functional.geometric_median: updates * iterations smoothing
  fltom.defenses.functional.centered_clipping: updates radius * start iterations
  fltom.defenses.functional.fltrust: updates root_update
  fltom.defenses.functional.robust_learning_rate: updates threshold * weights
  fltom.defenses.functional.nearest_neighbor_mixing: updates f
  fltom.defenses.functional.adaptive_clip: updates f
  fltom.defenses.functional.bucketing: updates size generator
attributes:
  fltom.FLToMFilter: state_dict threshold monitor trusted overrides split second_camp note_repair trace
  fltom.repair.repairer.Repaired: state changed loss
  fltom.rehearsal.rehearsing.Rehearsal: page summary findings advice
  fltom.Belief: to_bytes from_bytes values
  fltom.Verdict: admitted flagged intention score reason evidence
  fltom.Evidence: kind text value cohort weight classes
  fltom.Explanation: summary verdict threshold history neighbors probes shares
  fltom.Intention: DATA BYZANTINE
  fltom.attacks.Attack: intention state
  fltom.attacks.Attacker: draw task
  fltom.attacks.Cohort: own attackers honest mean spread parameters round server generator trial admits
  fltom.defenses.Defense: setup challenge prepare deliver needs_clients state
  fltom.defenses.Afterwards: revise
  fltom.defenses.View: updates broadcast round f generator uploads server
  # A user's class is handed these, and never imports them. Their paths may change.
  fltom.core.layout.Weights: parameters buffers counters
  fltom.simulation.rounds.Uploads: clients samples steps buffers counters reports beliefs claims weights
  fltom.simulation.rounds.Server: proxy trusted task rounds clients seed replica score
  fltom.tasks.classification.Classification: relabel
flags:
  federate: >-
    --attack --ckpt_path --config --defense --data.classes --data.client_column --data.clients_per_round --data.dataset
    --data.download --data.ignore_columns --data.inputs --data.label_column --data.root --data.shape --data.task
    --data.trusted --model.execution --model.lasting_momentum --model.network --model.steps
    --attackers --data.official_split --model.personal --model.scaffold --model.trainable
  sweep: --out
  leaderboard: --again --attack --data.download --data.root --defense
  report: --metric --names --order --width
  explain: --client --round --out
  collect: --config --federations --out
  fit: --config --data.batch_size --data.corpus --model.loss --model.without
  weights: --out
  evaluate: --corpus --reasoner
