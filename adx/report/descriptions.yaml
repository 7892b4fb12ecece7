# The method-specific text of the reports.
#
# `paragraphs` and the `text` of a class are Jinja templates for the methods section. Their variables
# are the run's config and run_variables in adx/report/sections/methods_text.py. `node` is the config node
# being described, describe_node(node) renders a node's text, and cite_works() takes keys of
# `references`. list_undescribed_keys(node) lists the settings that a node's text does not read, so
# that a new setting is always reported. `component` is the model's class, as a key of
# adx.components.IMPORT_PATHS, and `label` its ModelLabel from adx/runs/variants.py.

paragraphs:
  - >-
    {{ describe_node(data) }} Labels: {{ labeling_rule }}
    {% if data.get("min_age") %}Scans taken before the age of {{ data.min_age }} were excluded.{% endif %}
    {% if data.get("visits") == "first" %}Only each subject's first visit was used.{% endif %}
    {% if data.get("match_age") %}Only subjects who could be age-matched across the classes were included.{% endif %}
    Of {{ listed_count }} available scans, {{ scan_count }} were included, from {{ subject_count }} subjects:
    {% for class in demographics %}{{ class.subject_count }} {{ class.label }}
    {%- if class.age != "unknown" %}, aged {{ class.age }}{% endif %}
    {%- if class.female != "unknown" %}, {{ class.female }} female{% endif %}{{ "." if loop.last else ";" }}
    {% endfor %}
  - >-
    {{ describe_node(fmri) if is_fmri else describe_node(preprocess) }}
    {% if control is defined %}{{ describe_node(control) }}{% endif %}
  - >-
    {{ describe_node(model) }}
    {% if label.variants %}This is a variant of that method: {{ label.variants | join(", ") }}.{% endif %}
    {% if list_undescribed_keys(model) %}The model's further settings were {{ list_undescribed_keys(model) | join(", ") }}.{% endif %}
    {% if edited is defined %}After training, these prototypes were switched off manually (as
    fold:prototype), and the model was evaluated again on the same folds: {{ edited | join(", ") }}.{% endif %}
  - >-
    {% if cv.file %}The {{ fold_count }} fold{{ "s" if fold_count > 1 }} came from a file, with each subject in one partition per fold.
    If it defined no validation set, 20% of the training subjects formed one.
    {% else %}A subject-level split into {{ fold_count }} folds was stratified by each subject's first
    label{{ ", with whole sites held out" if cv.group }} (seed {{ cv.seed }}). In each fold, 20% of the
    training subjects formed the validation set.{% endif %}
    {% if search is defined %}Within each fold, {{ search.sweeper.n_trials }} trials of Optuna's tree-structured Parzen
    estimator searched {% for key, expression in search.space.items() %}{{ key }}={{ expression }}{{ "" if loop.last else " and " }}{% endfor %},
    by {{ search.sweeper.objective }} on that fold's validation set alone{{ ", with pruning on the validation loss" if search.sweeper.pruner }}.
    The values above are the medoid of the selected ones, which replaced them in each fold:
    {% for fold, settings in search.folds.items() %}fold {{ fold }}, {% for key, value in settings.items() %}{{ key }}={{ value }}{{ "" if loop.last else " " }}{% endfor %}{{ "." if loop.last else ";" }}
    {% endfor %}{% endif %}
    {% if finished_fold_count < fold_count %}Only {{ finished_fold_count }} of the folds have run.{% endif %}
    {{ describe_label_steps() }}
    No fitting or model selection within the run used a test fold.
  - >-
    All metrics weight subjects equally.
    The pooled AUC combines all test predictions. Its 95% interval is a Wilson interval with
    the standard error over subjects {{ cite_works("DeLong et al. 1988", "Obuchowski 1997") }}, corrected for
    overlapping training sets {{ cite_works("Nadeau and Bengio 2003") }} in proportion to the measured
    disagreement between the folds' models. The Brier score and the calibration slope are those of the
    pooled predictions. The analysis used adx {{ versions.adx }} with seed {{ seed }}.

# Each step that reads labels, other than a classifier's own loss, in the order in which they run. The
# methods section has the `text` of those whose Jinja expression `when` is true. A key that only some
# models have is read as model.get("key"). A step with `changes_input` sets the variable
# `input_reads_labels`, so that no pretraining on that input is called self-supervised.
label_steps:
  z_scores:
    when: model.get("z_score") and has_input_layer
    changes_input: true
    text: >-
      Voxel-wise z-scores were computed against the scans that the training labels assigned to the class
      {{ demographics[0].label }}, using the training set only
      {%- if model.get("tail_threshold") %}; further channels held the part of each z-score beyond ±{{ model.tail_threshold }}{% endif %}.
  input_statistics:
    when: has_input_layer and not model.get("z_score")
    changes_input: true
    text: The input was standardized by statistics in which the training labels gave each class equal weight.
  class_contrast:
    when: '"class contrast" in label.variants or component == "ClassContrast"'
    changes_input: true
    text: >-
      Each voxel of the input was weighted by a class contrast fitted on the training labels: the fraction of
      its variance that lay between the classes
      {{- ", within the younger and the older half of the scans" if model.get("head") == "gated" and not model.z_score }}
      {{- ", to the power %g" % model.focus if model.get("focus", 1) != 1 }}
      {{- ", signed by the direction of their difference" if component != "Jal" or model.z_score }}.
  feature_selection:
    when: component in ("Znn", "RegionSvm")
    text: >-
      Using the training labels, {{ model.regions }} regions were selected by their balanced accuracy on inner folds,
      and {{ model.per_region }} features in each by how well they separated the classes.
  age_pretraining:
    when: '"age pretraining" in label.variants'
    text: The age prototypes were first fitted to the training labels, without the images.
  class_weights:
    when: >-
      model.get("balanced") if component == "PimpNet" else model.get("balance") == "weights" if component == "Jal"
      else component in ("Graz", "BlackBox", "Znn") or is_baseline(model)
    text: Training scans were weighted inversely to the size of their class.
  oversampling:
    when: component == "Jal" and model.balance == "adasyn"
    text: >-
      The smaller classes of the training set were oversampled by ADASYN {{ cite_works("He et al. 2008") }}
      with {{ model.neighbours }} neighbors.
  epoch_selection:
    when: component in ("PimpNet", "Graz", "Jal", "BlackBox")
    text: >-
      {% set criterion = model.get("selection", "last") %}
      The {{ "last epoch" if criterion == "last" else "epoch with the best validation " ~ criterion | replace("_", " ") }} was selected
      {%- if model.get("guidance") and model.least_in_mask %}, among those with a fraction of at least {{ model.least_in_mask }} of
      the validation relevance inside the guide if there were any{% endif %}.
  output_rescaling:
    when: component == "Graz" and model.rescale
    text: The network's last layer was rescaled to fit the validation labels.
  inner_calibration:
    when: component == "Znn" and model.calibrate
    text: A sigmoid was fitted to the training labels and the held-out outputs of inner folds.
  calibration:
    when: is_calibrated
    text: >-
      Each fold's probabilities were calibrated on its validation labels by regularized Platt scaling. The
      decision thresholds were the class prevalences among the training and validation subjects: the
      predicted class was the one with the highest ratio of probability to threshold.

default_class:
  text: >-
    {% if node is sameas model %}The model, {{ node.name }}, was the class {{ node._target_ }}.
    {% else %}{{ node.get("name") or "One step" }} used the class {{ node._target_ }}
    {{- " with " ~ list_undescribed_keys(node) | join(", ") if list_undescribed_keys(node) }}.{% endif %}

classes:
  # Data
  adx.components.PhantomReader:
    synthetic: true
    text: >-
      The scans are simulated phantoms (effect {{ node.effect }}, diffuse atrophy {{ node.diffuse_atrophy }}, seed {{ node.seed }}), and no clinical evidence.
  adx.components.TableReader:
    text: The scans were listed in a table.
  adx.components.BidsReader:
    text: The scans came from a dataset in BIDS layout.
  adx.components.CapsReader:
    text: The scans came from a dataset in CAPS layout.
  adx.components.AdniReader:
    text: >-
      The scans came from the Alzheimer's Disease Neuroimaging Initiative {{ cite_works("Jack et al. 2008") }}
      {%- if node.phases %}, phase {{ node.phases | join(", ") }}{% endif %}
      {%- if node.field_strength %}, at {{ node.field_strength }} T{% endif %}.
      {% if node.keep_unknown and (node.phases or node.field_strength) %}Scans for which this was unknown were included.{% endif %}
  adx.components.Oasis1Reader:
    text: The scans came from OASIS-1 {{ cite_works("Marcus et al. 2007") }}.
  adx.components.Oasis2Reader:
    text: The scans came from OASIS-2 {{ cite_works("Marcus et al. 2010") }}.
  adx.components.Oasis3Reader:
    text: The scans came from OASIS-3 {{ cite_works("LaMontagne et al. 2019") }}.

  # Preprocessing
  adx.components.Preprocessing:
    text: >-
      Each scan was preprocessed independently{{ ", and assumed to be aligned already" if not node.registration }}.
      {% if mask_count < scan_count %}{{ describe_node(node.brain) }}{% endif %}
      {% if mask_count %}Brain masks were supplied with {{ "the" if mask_count == scan_count else mask_count }} scans.{% endif %}
      {{ describe_node(node.bias) }} {{ describe_node(node.tissue) }} {{ describe_node(node.registration) }}
      {% if node.warped %}{{ describe_node((node.registration or node.aligned).warp) }} The images were resampled through that warp.{% endif %}
      Voxels were resampled to {{ node.spacing }} mm
      {{- {"head": "", "brain": ", and voxels outside the scan's brain mask were removed", "template": ", and voxels outside the template's brain mask were removed"}[node.keep] }}.
      {% if node.filters %}MONAI's {{ node.filters | join(" and ") }} filtered the image.{% endif %}
      {{ describe_node(node.intensity) }}
  adx.components.ForegroundExtraction:
    text: The brain mask comprised all voxels with an intensity above the background.
  adx.components.DeepbetExtraction:
    text: The brain was extracted with deepbet {{ cite_works("Fisch et al. 2024") }}.
  adx.components.SliceGainCorrection:
    text: Slice-wise intensity gains in thin slabs were corrected.
  adx.components.N4BiasCorrection:
    text: The bias field was corrected with N4 {{ cite_works("Tustison et al. 2010") }}.
  adx.components.FuzzySegmentation:
    text: Tissue maps, where the model reads them, came from fuzzy c-means on the intensities.
  adx.components.Registration:
    text: >-
      The brain was registered to {{ describe_node(node.template) }} by an affine transform, with ANTs
      {{ cite_works("Tustison et al. 2021") }} and Mattes mutual information.
      {% if not preprocess.warped %}{{ {
        "native": "The image was only translated to center the brain.",
        "rigid": "Only the transform's translation and rotation were applied to the image.",
        "similarity": "Only the transform's translation, rotation and isotropic scale were applied to the image.",
        "affine": ""}[node.space] }}{% endif %}
      Scans whose brain mask then had a Dice overlap below {{ node.limits.least_dice }} with the template's were excluded.
  adx.components.Template:
    text: >-
      {% if node.image %}the template {{ node.image.replace("\\", "/").split("/")[-1] }}
      {% else %}the ICBM152 2009a symmetric template {{ cite_works("Fonov et al. 2011") }}{% endif %}
  adx.components.SynRegistration:
    text: The brain was warped to the template with SyN {{ cite_works("Avants et al. 2008") }} at {{ node.spacing }} mm.
  adx.components.PercentileScaling:
    text: Intensities were divided by percentile {{ node.percentile }} of those in the brain{{ ", and clipped to [0, 1]" if node.clip }}.
  adx.components.Atlas:
    text: >-
      {% if node.image %}the atlas {{ node.image.replace("\\", "/").split("/")[-1] }}
      {% else %}the AAL atlas {{ cite_works("Tzourio-Mazoyer et al. 2002") }}{% endif %}
  adx.components.CtPreprocessing:
    text: >-
      {{ ct_count }} of the scans had a CT, which was {{ "registered rigidly to the T1 and " if node.rigid }}windowed to
      {{ node.window | join(" to ") }} Hounsfield units.
  adx.components.FmriPreprocessing:
    text: >-
      {% if table_count %}{{ "The" if table_count == scan_count else table_count }} runs came as tables of region time series.{% endif %}
      {% if table_count < scan_count %}{{ "From the other runs" if table_count else "From each BOLD run" }}, the mean time series was taken in each region of
      {{ describe_node(atlas) }}{{ ", without the cerebellum" if not atlas.image and not node.cerebellum }}.
      {% if node.aligned or (node.aligned is none and not preprocess.registration) %}The images were assumed to be
      motion-corrected and in MNI space already.
      {% else %}Runs that were not in template space already were first realigned and registered to
      {{ describe_node(preprocess.registration.template if preprocess.registration
        else {"_target_": "adx.components.Template", "image": none}) }}.{% endif %}
      {% endif %}
      {% if node.drop %}The first {{ node.drop }} volumes were dropped.
      {% elif node.drop is none and table_count < scan_count %}The first 10 volumes of each image were dropped.{% endif %}
      A linear trend{{ " and, where a run had them, the confounds " ~ node.confounds | join(", ") ~ " were" if node.confounds else " was" }} regressed out.
      {% if node.repetition_time %}The series were resampled to a repetition time of {{ node.repetition_time }} s.
      {% else %}All runs were resampled to the most frequent repetition time.{% endif %}
      The first {{ node.samples }} remaining time points were standardized. Runs with a known mean framewise
      displacement above {{ node.most_motion }} mm were excluded.

  adx.components.Control:
    text: >-
      {% if node.name == "outline" %}As a control, each image and tissue map was then replaced by the scan's brain mask.
      {% elif node.name == "planted" %}The planted lesion turned {{ 100.0 * node.strength }}% of the tissue into CSF within
      {{ node.radius }}{% if node.max_radius %} to {{ node.max_radius }} mm (drawn per subject){% else %} mm{% endif %} of
      {% if node.placement == "random" %}a random point of the template's gray matter, drawn per subject
      {%- else %}the template coordinates
      {% for center in node.centres %}{{ " and " if not loop.first }}({{ center | join(", ") }}){% endfor %}{% endif %}.{% endif %}

  # Training
  adx.components.Trainer:
    text: >-
      Training used the "{{ node.name }}" recipe{{ ", which is only a smoke test" if node.name == "quick" }}:
      {{ node.epochs }} epoch{{ "s" if node.epochs > 1 }} of {{ "AdamW" if node.weight_decay else "Adam" }} in batches of
      {{ node.batch_size }}, with a base learning rate of {{ node.learning_rate }}
      {%- if node.weight_decay %} and weight decay {{ node.weight_decay }}{% endif %}. {{ describe_node(node.get("augmentation")) }}
  adx.components.Augmentation:
    text: >-
      {% set changes = [
        node.flip and "left-right flips",
        (node.shift + node.jitter) and "shifts of up to %d voxel%s" % (node.shift + node.jitter, "s" * (node.shift + node.jitter > 1)),
        node.rotation and "rotations of up to %g degrees" % node.rotation,
        node.zoom and "zooms of up to %g%%" % (100 * node.zoom),
        node.gamma > 1 and "gamma changes",
        node.noise and "noise"] | select | list %}
      {% if changes %}Training scans were augmented by {{ changes[:-1] | join(", ") }}{{ " and " if changes[1:] }}{{ changes[-1] }}.{% endif %}

  # Models
  adx.components.AgeBaseline:
    baseline: true
    text: The model was a logistic regression on age alone. It used no image.
  adx.components.Volumetry:
    baseline: true
    text: >-
      The model was a logistic regression on the volumes of brain tissue, gray matter and ventricles,
      each as a fraction of the brain mask. Ventricles were defined as CSF at
      least {{ node.ventricle_depth }} mm inside the mask.
  adx.components.LinearSvm:
    baseline: true
    text: >-
      The model was a linear support vector machine (cost {{ node.cost }}) on the voxels of the
      {{ {"grey": "gray-matter map", "white": "white-matter map", "csf": "CSF map"}.get(node.volume, node.volume) }}
      {%- if node.smoothing %}, smoothed by a Gaussian with a standard deviation of {{ node.smoothing }} mm{% endif %}.
  adx.components.ClassContrast:
    baseline: true
    text: >-
      The model was a logistic regression on one score, with no network: the sum over all voxels of the weighted deviation
      of a scan's image and gray-matter map from the mean of the training scans.
      {% if node.mirrored %}The mean and the weights were averaged over left and right.{% endif %}
  adx.components.BlackBox:
    text: >-
      The model was MONAI's convolutional classifier {{ cite_works("Cardoso et al. 2022") }} on how each scan's image
      and gray-matter map deviated from the mean of the training scans. {{ describe_node(trainer) }}
      {% if node.maps == "gradcam" %}It was explained by Grad-CAM {{ cite_works("Selvaraju et al. 2017") }}.
      {% elif node.maps == "occlusion" %}It was explained by occlusion {{ cite_works("Zeiler and Fergus 2014") }}.
      {% else %}As a control, its maps are independent of the model, and show {{ {"edges": "the image's edges", "input": "its input", "random": "noise"}[node.maps] }}.{% endif %}
  adx.components.PimpNet:
    text: >-
      The model was {{ "PIMPNet" if node.age_prototypes else "PIPNet-3D" }}
      {{ cite_works("De Santi et al. 2024b" if node.age_prototypes else "De Santi et al. 2024a", "Nauta et al. 2023") }}, which scores a scan by a sparse,
      non-negative sum over the image prototypes detected in it. Its backbone was "{{ node.backbone }}",
      {% if node.backbone == "small" %}which is specific to adx and unpublished, with {{ node.prototypes }} prototypes,{% endif %}
      reading the channel{{ "s" if node.channels | length > 1 }} {{ node.channels | join(" and ") }}.
      {% if node.backbone == "small" and node.z_score %}Each channel was averaged to voxels of at least 4 mm, and joined by its
      z-score after smoothing by a Gaussian with a standard deviation of 3 mm; the augmentation was applied on that grid.{% endif %}
      {% if weight_sources %}Its initial weights were {{ weight_sources | join(" or ") | replace("the file", "those of the file") }}.{% endif %}
      {% if node.age_prototypes %}Age entered through {{ node.age_prototypes }} prototypes, which
      {{ "scale the image's points" if node.head == "gated" else "add separate points" }}
      {{- " in age bands with a standard deviation of %g years" % node.gate_width if node.head == "gated" and node.gate_width }},
      and started {{ "evenly from 40 to 90 years" if node.initial_ages == "uniform" else "at quantiles of the training ages" }}.{% endif %}
      {% if node.schedule.pretraining_epochs %}Pretraining on the training scans took
      {{ node.schedule.pretraining_epochs }} epoch{{ "s" if node.schedule.pretraining_epochs > 1 }}
      {{- ". Its loss used no labels, but its input did, as described below" if input_reads_labels else ", and was self-supervised" }}.{% endif %}
      In classification training, the alignment loss had weight {{ node.schedule.alignment_loss_weight }} and the
      tanh loss {{ node.schedule.tanh_loss_weight }}.
      {{ describe_node(trainer) }}
      {% if has_atlas %}Regions are named after {{ describe_node(atlas) }}.{% endif %}
  adx.components.Graz:
    text: >-
      {% if node.guidance %}The model was Graz+ {{ cite_works("Tinauer et al. 2022") }}, a small 3-D convolutional
      network whose loss rewards, with weight {{ node.guidance }}, the fraction of its z+ relevance inside
      {% if guide.file %}a given mask{% elif guide.regions %}{{ guide.regions | join(", ") }} of {{ describe_node(atlas) }}
      {%- else %}each scan's brain mask{% endif %}.
      {% else %}The model was the small 3-D convolutional network of Graz+ {{ cite_works("Tinauer et al. 2022") }},
      without its relevance guidance.{% endif %}
      {% if node.input == "deviation" %}Unlike the published network, it read how each scan's image
      {{- " and gray-matter map" if node.gray_matter and node.binarise is none }} deviated from the training scans
      {{- ", smoothed by a Gaussian with a standard deviation of %g mm" % node.smoothing if node.smoothing }}.{% endif %}
      {% if node.swap_outside %}In training, the voxels outside the guide were swapped with
      another subject's.{% endif %}
      {% if node.binarise is not none %}As a control, the image was binarized at {{ node.binarise }}.{% endif %}
      {{ describe_node(trainer) }}
      {% if trainer.augmentation.flip and (guide.file or guide.regions) %}Flips were disabled if the guide was asymmetric.{% endif %}
  adx.components.Jal:
    text: >-
      The model was a reconstruction of the Jacobian-augmented loss {{ cite_works("Mustafa and Luo 2024") }}, for which no
      code is published: a light 3-D convolutional network on the {{ {"grey": "gray-matter map", "image": "T1 image", "both": "T1 image and its gray-matter map"}[node.mri] }}
      {{- {"mri": "", "early": ", with the CT as another channel", "late": ", and another on the CT, fused at their outputs"}[node.fusion] }}.
      {% if node.fusion != "mri" %}{{ describe_node(preprocess.ct) }}{% endif %}
      {% if node.deviation %}It read each image's standardized difference from the training scans.{% endif %}
      {% if node.smoothing %}Its input was smoothed by a Gaussian with a standard deviation of {{ node.smoothing }} mm.{% endif %}
      {% if node.penalty %}Input gradients were penalized {{ cite_works("Ross et al. 2017") }} with weight {{ node.penalty }}, by the
      "{{ node.preset }}" weighting of each scan's Jacobian determinant J from SyN {{ cite_works("Avants et al. 2008") }};
      a voxel counted as changed where |ln J| exceeded {{ node.threshold }}.
      {% else %}The penalty was disabled, which leaves plain cross-entropy.{% endif %}
      {{ describe_node(trainer) }}
  adx.components.LogJacobianSvm:
    baseline: true
    text: >-
      The model was a linear support vector machine (cost {{ node.cost }}) on the logarithm of each scan's Jacobian
      determinant from SyN {{ cite_works("Avants et al. 2008") }}
      {%- if node.smoothing %}, smoothed by a Gaussian with a standard deviation of {{ node.smoothing }} mm{% endif %}.
  adx.components.ZnnFeatures:
    text: >-
      Each region was described by {{ "the magnitudes of " if node.haar == "abs" }}its Haar wavelet coefficients, and by
      its measures in a graph that links the most strongly correlated {{ 100.0 * node.density }}% of the pairs of regions.
  adx.components.Znn:
    text: >-
      {{ describe_node(node.features) }}
      {% if node.layers %}The model was a zoom-in neural network {{ cite_works("Wang and Lim 2022") }} with layers of
      {{ node.layers | join(" and ") }} units{{ ", each trained on held-out outputs of the one before" if node.stacking == "out_of_fold" }},
      built from networks
      {% else %}The features follow the zoom-in neural network {{ cite_works("Wang and Lim 2022") }}. The model was one network{% endif %}
      with weighted fuzzy membership functions {{ cite_works("Lim 2009") }}. It is a reconstruction, made without the authors' code.
  adx.components.RegionSvm:
    baseline: true
    text: >-
      {{ describe_node(node.features) }}
      The model was a support vector machine with a radial kernel (cost {{ node.cost }})
      on a selection of these features, which follow the zoom-in neural network {{ cite_works("Wang and Lim 2022") }}.
  adx.components.Connectivity:
    baseline: true
    text: >-
      The model was an L2-penalized logistic regression (C = {{ node.cost }}) on tangent-space connectivity
      {{ cite_works("Dadi et al. 2019") }}, from Ledoit-Wolf covariances at the training runs' geometric mean.

# The meaning of the class names that the built-in tasks assign.
labels:
  CN: cognitively normal
  MCI: mild cognitive impairment
  AD: dementia attributed to Alzheimer's disease
  sMCI: stable mild cognitive impairment
  pMCI: mild cognitive impairment that progressed to dementia

# Per-fold metrics that are 1 if a condition holds and 0 otherwise. The text completes the warning
# "In N of M folds ...".
fold_conditions:
  selection/in_mask_rule_met: no epoch had enough relevance inside the guide. The epoch with the highest fraction was selected.

# By table and metric name: the title and, optionally, the definition.
metric_tables:
  cross_validation:
    test/sensitivity: [sensitivity]
    test/specificity: [specificity]
    test/auc: [AUC]
  explanation:
    prototypes/global_size: [Global size, prototypes that the model uses]
    prototypes/local_size: [Local size, prototypes with points in one scan]
    prototypes/sparsity: [Sparsity, fraction of the weights that are zero]
    prototypes/localization_consistency: [Localization consistency, "mean displacement of a prototype across scans, in box diagonals; lower is better"]
    prototypes/localization_by_chance: [… by chance, the same for random boxes]
    prototypes/entropy: [Entropy, "of the atlas labels within a box, in bits; lower is purer"]
    prototypes/entropy_of_regions: [… of named regions, the same without unlabeled voxels]
    relevance/in_mask: [Relevance in the guide, fraction of a scan's relevance; high by construction on skull-stripped scans]
    relevance/total: [Total relevance, below 1 if inactive units absorb relevance]
    relevance/outside_shift: [Probability shift, when all voxels outside the guide are replaced]
    relevance/outside_flips: [… changed predictions, fraction of the test scans]
    relevance/top10_share: [Top decile, fraction of the mean map in the top 10% of voxels]
    relevance/voxels_for_50: [Voxels for 50%, minimum number that contain 50% of the mean map]
    relevance/voxels_for_85: [Voxels for 85%, minimum number that contain 85% of the mean map]
    relevance/empty_maps: [Empty maps, fraction of subjects with an all-zero map]
    truth/mass_in_lesion: [Evidence in the lesion, fraction of the evidence for disease that lies in the true lesion]
    truth/mass_by_chance: [… by chance, the lesion's fraction of the brain]
    truth/loss_enrichment: [Tissue loss under the evidence, relative to the brain's mean loss; 1 by chance]
    truth/peak_in_lesion: [Peak in the lesion, fraction of the patients]
    truth/top_prototype_overlap: [Top prototype on the lesion, fraction of the patients whose highest-scoring disease prototype has its box on the lesion]
    truth/top_prototype_overlap_by_chance: [… by chance, the same for random boxes in the brain]
    checks/deletion: [Deletion faithfulness, drop in the probability of disease when a patient's top voxels are replaced by healthy values]
    checks/deletion_by_chance: [… by chance, the same for a randomly shifted map]
    checks/stability: [Stability, correlation between the folds' maps of the same patients]
    checks/like_random_weights: [Model parameter randomization test, correlation with the maps under shuffled weights; it should be near 0]
    checks/like_random_labels: [Data randomization test, the same for a model trained on permuted labels]
    agreement/changed: [Deformed voxels, fraction of the brain]
    agreement/energy: [Gradient on deformed voxels, fraction of the squared gradient]
    agreement/enrichment: [… relative to chance, the penalty optimizes this; it does not show a more accurate diagnosis]
    agreement/other_enrichment: [… with another subject's Jacobian, the component that is not subject-specific]
    agreement/spearman: [Rank correlation, between gradient and deformation]
    agreement/other_spearman: [… with another subject's Jacobian, the component that is not subject-specific]
    agreement/dice: [Dice, between the largest gradients and the deformed voxels]
    agreement/other_dice: [… with another subject's Jacobian, the component that is not subject-specific]
    ct_agreement/changed: ["CT: Deformed voxels", fraction of the brain]
    ct_agreement/energy: ["CT: Gradient on deformed voxels", fraction of the squared gradient]
    ct_agreement/enrichment: ["CT: … relative to chance", the penalty optimizes this; it does not show a more accurate diagnosis]
    ct_agreement/other_enrichment: ["CT: … with another subject's Jacobian", the component that is not subject-specific]
    ct_agreement/spearman: ["CT: Rank correlation", between gradient and deformation]
    ct_agreement/other_spearman: ["CT: … with another subject's Jacobian", the component that is not subject-specific]
    ct_agreement/dice: ["CT: Dice", between the largest gradients and the deformed voxels]
    ct_agreement/other_dice: ["CT: … with another subject's Jacobian", the component that is not subject-specific]
    fusion/with_ct: [With a CT, fraction of the test subjects]
  prototype_checks:
    prototypes/top_patch_drop: [Drop in the top class score when its top patch is replaced by the training mean]
    prototypes/random_patch_drop: [… when a random brain patch is replaced]
    prototypes/presence_drop: [Drop in a prototype's presence when its box is replaced]
    prototypes/presence_drop_by_chance: [… when a random box is replaced]
    prototypes/outside_brain: [Fraction of a box outside the brain]
    prototypes/background_prototypes: [Prototypes with over 90% of their box volume outside the brain]
    prototypes/background_points: [… and their fraction of all points]
    prototypes/largest_region_share: [Fraction of a box in its largest region]
    prototypes/detections: [Test scans in which a prototype is detected]
    prototypes/localization_of_frequent: [Localization consistency of prototypes with 5 or more detections]
    prototypes/localization_untrained: ["… of all channels before training, on the validation scans"]
    prototypes/commonest_cell_share: [Fraction of a prototype's matches in its most frequent cell]
    prototypes/age_alone_balanced_accuracy: [Validation balanced accuracy of the age prototypes alone]

references:
  Avants et al. 2008: >-
    Avants BB, Epstein CL, Grossman M, Gee JC (2008). Symmetric diffeomorphic image registration with
    cross-correlation: evaluating automated labeling of elderly and neurodegenerative brain.
    Medical Image Analysis 12:26-41. doi:10.1016/j.media.2007.06.004
  Cardoso et al. 2022: >-
    Cardoso MJ et al. (2022). MONAI: an open-source framework for deep learning in healthcare. arXiv:2211.02701
  Dadi et al. 2019: >-
    Dadi K et al. (2019). Benchmarking functional connectome-based predictive models for resting-state
    fMRI. NeuroImage 192:115-134. doi:10.1016/j.neuroimage.2019.02.062
  De Santi et al. 2024a: >-
    De Santi LA et al. (2024a). PIPNet3D: interpretable detection of Alzheimer in MRI scans. arXiv:2403.18328
  De Santi et al. 2024b: >-
    De Santi LA et al. (2024b). Patch-based Intuitive Multimodal Prototypes Network (PIMPNet) for
    Alzheimer's disease classification. arXiv:2407.14277
  DeLong et al. 1988: >-
    DeLong ER, DeLong DM, Clarke-Pearson DL (1988). Comparing the areas under two or more correlated
    receiver operating characteristic curves: a nonparametric approach. Biometrics 44:837-845.
    doi:10.2307/2531595
  Fisch et al. 2024: >-
    Fisch L et al. (2024). deepbet: fast brain extraction of T1-weighted MRI using convolutional neural
    networks. Computers in Biology and Medicine 179:108845.
  Fonov et al. 2011: >-
    Fonov V et al. (2011). Unbiased average age-appropriate atlases for pediatric studies.
    NeuroImage 54:313-327. doi:10.1016/j.neuroimage.2010.07.033
  He et al. 2008: >-
    He H, Bai Y, Garcia EA, Li S (2008). ADASYN: adaptive synthetic sampling approach for imbalanced
    learning. IJCNN, 1322-1328.
  Jack et al. 2008: >-
    Jack CR Jr et al. (2008). The Alzheimer's Disease Neuroimaging Initiative (ADNI): MRI methods.
    Journal of Magnetic Resonance Imaging 27:685-691. doi:10.1002/jmri.21049
  LaMontagne et al. 2019: >-
    LaMontagne PJ et al. (2019). OASIS-3: longitudinal neuroimaging, clinical, and cognitive dataset
    for normal aging and Alzheimer disease. medRxiv. doi:10.1101/2019.12.13.19014902
  Lim 2009: >-
    Lim JS (2009). Finding features for real-time premature ventricular contraction detection using a
    fuzzy neural network system. IEEE Transactions on Neural Networks 20:522-527.
  Marcus et al. 2007: >-
    Marcus DS et al. (2007). Open Access Series of Imaging Studies (OASIS): cross-sectional MRI data in
    young, middle aged, nondemented, and demented older adults. Journal of Cognitive Neuroscience
    19:1498-1507. doi:10.1162/jocn.2007.19.9.1498
  Marcus et al. 2010: >-
    Marcus DS et al. (2010). Open Access Series of Imaging Studies: longitudinal MRI data in nondemented
    and demented older adults. Journal of Cognitive Neuroscience 22:2677-2684. doi:10.1162/jocn.2009.21407
  Mustafa and Luo 2024: >-
    Mustafa Y, Luo T (2024). Unmasking dementia detection by masking input gradients: a JSM approach to
    model interpretability and precision. PAKDD. arXiv:2402.16008
  Nauta et al. 2023: >-
    Nauta M, Schlötterer J, van Keulen M, Seifert C (2023). PIP-Net: patch-based intuitive prototypes
    for interpretable image classification. CVPR.
  Nadeau and Bengio 2003: >-
    Nadeau C, Bengio Y (2003). Inference for the generalization error. Machine Learning 52:239-281.
    doi:10.1023/A:1024068626366
  Obuchowski 1997: >-
    Obuchowski NA (1997). Nonparametric analysis of clustered ROC curve data. Biometrics 53:567-578.
    doi:10.2307/2533958
  Ross et al. 2017: >-
    Ross AS, Hughes MC, Doshi-Velez F (2017). Right for the right reasons: training differentiable
    models by constraining their explanations. IJCAI. arXiv:1703.03717
  Selvaraju et al. 2017: >-
    Selvaraju RR et al. (2017). Grad-CAM: visual explanations from deep networks via gradient-based
    localization. ICCV. arXiv:1610.02391
  Tinauer et al. 2022: >-
    Tinauer C et al. (2022). Interpretable brain disease classification and relevance-guided deep
    learning. Scientific Reports 12:20254. doi:10.1038/s41598-022-24541-7
  Tustison et al. 2010: >-
    Tustison NJ et al. (2010). N4ITK: improved N3 bias correction. IEEE Transactions on Medical Imaging
    29:1310-1320. doi:10.1109/TMI.2010.2046908
  Tustison et al. 2021: >-
    Tustison NJ et al. (2021). The ANTsX ecosystem for quantitative biological and medical imaging.
    Scientific Reports 11:9068. doi:10.1038/s41598-021-87564-6
  Tzourio-Mazoyer et al. 2002: >-
    Tzourio-Mazoyer N et al. (2002). Automated anatomical labeling of activations in SPM using a
    macroscopic anatomical parcellation of the MNI MRI single-subject brain. NeuroImage 15:273-289.
    doi:10.1006/nimg.2001.0978
  Wang and Lim 2022: >-
    Wang B, Lim JS (2022). Zoom-in neural network deep-learning model for Alzheimer's disease
    assessments. Sensors 22:8887.
  Zeiler and Fergus 2014: >-
    Zeiler MD, Fergus R (2014). Visualizing and understanding convolutional networks. ECCV. arXiv:1311.2901
